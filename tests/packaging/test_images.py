"""A receipt binds every file that the job can import, not only the ones that the route names."""

import json
import secrets
import shutil

import pytest

from appliance.core.route import differences
from scripts import images
from scripts.host import ROOT, run

pytestmark = pytest.mark.engine

REPRO = ["/usr/bin/python3", "/opt/repro/main.py"]
NUMBERS = "4 8 15 16 23 42"


@pytest.fixture(scope="module")
def changed_repro(tmp_path_factory):
    """A tag of the repro image with only its imported module changed."""
    images.build("python", "repro")
    context = shutil.copytree(ROOT / "images/repro", tmp_path_factory.mktemp("changed") / "repro")
    with (context / "estimate.py").open("a") as module:
        module.write("estimate = lambda values: {'mean': 1000}\n")
    images.build_image(tag := f"appliance-test-{secrets.token_hex(4)}", context)
    yield tag
    run("docker", "rmi", tag)


@pytest.fixture
def signed_then_rebuilt(appliance, changed_repro):
    """A receipt's fields, drawn up before the route's tag came to name the changed image."""
    tag = f"appliance-test-{secrets.token_hex(4)}"
    run("docker", "tag", images.tag("repro"), tag)
    appliance.add_route("repro", REPRO, tag)
    fields = appliance.fields(appliance.client.submit("repro", text=NUMBERS))
    run("docker", "tag", changed_repro, tag)
    yield fields
    appliance.stop()  # Killed as its pool refills, it could leave a container that keeps the image in use.
    run("docker", "rmi", tag)


def test_changing_only_the_images_imported_module_voids_a_receipt(appliance, signed_then_rebuilt):
    fields = signed_then_rebuilt
    receipt, before = appliance.sign(fields), appliance.client.identity().routes["repro"]
    appliance.cli("route", "update", "repro")

    assert before.script.path == "/opt/repro/main.py"
    assert differences(before, appliance.client.identity().routes["repro"]) == ["image"]
    verdict = appliance.present(receipt)
    assert (verdict.code, verdict.step) == ("ROUTE_MANIFEST_MISMATCH", 7)
    assert not appliance.is_spent(fields["nonce"])

    assert appliance.present(appliance.sign(appliance.fields(fields["job_id"]))).code == "EXECUTION_COMPLETED"
    assert json.loads(appliance.stdout(fields["job_id"])) == {"mean": 1000}


def test_a_moved_tag_does_not_change_what_a_receipt_runs(appliance, signed_then_rebuilt):
    assert appliance.present(appliance.sign(signed_then_rebuilt)).code == "EXECUTION_COMPLETED"
    result = json.loads(appliance.stdout(signed_then_rebuilt["job_id"]))
    assert 4 < result["low"] < result["mean"] == 18 < result["high"] < 42


def test_changing_only_an_imported_input_voids_a_receipt(appliance):
    job_id = appliance.submit("import helper; print(helper.ANSWER)", files={"helper.py": "ANSWER = 1"})
    receipt = appliance.sign(fields := appliance.fields(job_id))
    helper = appliance.home.queue / job_id / "input/helper.py"

    helper.write_text("ANSWER = 2")
    verdict = appliance.present(receipt)
    assert (verdict.code, verdict.step) == ("RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT", 6)
    assert not appliance.is_spent(fields["nonce"])

    helper.write_text("ANSWER = 1")
    assert appliance.present(receipt).code == "EXECUTION_COMPLETED"
    assert appliance.stdout(job_id) == "1\n"


def test_a_job_imports_a_library_added_to_its_image(appliance):
    images.build("python", "own-dependencies")
    appliance.add_route("science", image=images.tag("own-dependencies"))
    program = "import tabulate; print(tabulate.tabulate([[1, 2]], tablefmt='plain'))"
    assert appliance.stdout(appliance.run(program, route="science").job_id) == "1  2\n"
    assert appliance.run(program).code == "EXECUTION_FAILED"
