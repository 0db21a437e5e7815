"""A route that names another OCI runtime."""

import json
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import docker
import pytest

from appliance.admin import routes
from appliance.core.codes import Code
from tests.support.home import IMAGE, PYTHON, engine, eventually

pytestmark = pytest.mark.engine


def test_a_runtime_that_the_engine_lacks_is_refused_when_the_route_is_added(idle):
    result = idle.cli(
        "route", "add", "odd", "--image", IMAGE, "--runtime", "absent", "--", *PYTHON, check=False
    )

    assert (result.returncode, "absent" in result.stderr) == (1, True)
    assert not idle.home.route("odd").exists()


def test_a_changed_runtime_voids_a_signed_receipt(appliance):
    fields = appliance.fields(appliance.submit())
    route = appliance.home.route("python")
    route.write_text(route.read_text().replace('runtime = "runc"', 'runtime = "runsc"'))

    verdict = appliance.present(appliance.sign(fields))

    assert (verdict.code, "runtime" in verdict.detail) == (Code.ROUTE_MANIFEST_MISMATCH, True)
    assert not appliance.is_spent(fields["nonce"])


@pytest.fixture
def gvisor(monkeypatch):
    """Points DOCKER_HOST at a second engine that knows runsc, leaving the machine's own as it is."""
    if not (shutil.which("runsc") and shutil.which("dockerd")):
        pytest.skip("needs runsc and dockerd where pytest runs, which `make test`'s container has not")
    source, folder = engine(), Path(tempfile.mkdtemp(dir="/var/tmp"))
    host = f"unix://{folder}/socket"
    config = {
        **{name: str(folder / name) for name in ("data-root", "exec-root", "pidfile")},
        **{
            name: folder.name + name[-16:]
            for name in ("containerd-namespace", "containerd-plugins-namespace")
        },
        "hosts": [host],
        "bridge": "none",
        "iptables": False,
        "storage-driver": source.info()["Driver"],
        "runtimes": {"runsc": {"path": shutil.which("runsc"), "runtimeArgs": ["--network=none"]}},
    }
    (folder / "daemon.json").write_text(json.dumps(config))
    # In namespaces of its own: an engine that is told to have no bridge deletes the docker0 that it finds.
    command = ["unshare", "--net", "--mount", "dockerd", "--config-file", folder / "daemon.json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as daemon:

        def connected():
            assert daemon.poll() is None, "the second engine did not start"
            with suppress(docker.errors.DockerException):
                return docker.DockerClient(host, timeout=300)

        try:
            eventually(connected).images.load(source.images.get(IMAGE).save(named=IMAGE))
            monkeypatch.setenv("DOCKER_HOST", host)
            yield
        finally:
            daemon.terminate()
    shutil.rmtree(folder)


def test_jobs_run_under_gvisor_within_the_same_limits(gvisor, appliance):
    limits = {"memory_bytes": 256 << 20}
    routes.add_route(appliance.home, "gvisor", routes.RouteOptions(IMAGE, PYTHON, limits, runtime="runsc"))
    code = "import os, shutil; os.system('dmesg'); shutil.copy('main.py', 'copy')"

    done = appliance.run(code, route="gvisor")
    hung = appliance.run("while True: pass", route="gvisor", wall_seconds=1)
    greedy = appliance.run("held = []\nwhile True: held.append(b'x' * 999999)", route="gvisor")

    assert appliance.client.identity().routes["gvisor"].runtime == "runsc"
    assert "Starting gVisor" in appliance.stdout(done.job_id)
    assert (appliance.home.job(done.job_id).output / "copy").read_text() == code
    assert [v.code for v in (done, hung, greedy)] == [
        Code.EXECUTION_COMPLETED,
        Code.EXECUTION_TIMED_OUT,
        Code.EXECUTION_OUT_OF_MEMORY,
    ]
