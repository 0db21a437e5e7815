"""`route add`, `route list`, `route update` and `rehearse`."""

import json
import os
import shutil
import subprocess

import pytest

from appliance.trust.root import read_route, read_routes
from tests.breaker.in_process import InProcessAppliance
from tests.climb.climber import Climber
from tests.sandbox.images import Images, program
from tests.support.home import COMMAND, IMAGE, engine, write_files

pytestmark = pytest.mark.engine

MIB = 1 << 20


@pytest.fixture(scope="module")
def images():
    with Images() as made:
        yield made


@pytest.fixture(scope="module")
def shell(images):
    """It has a name, or it would be deleted once a route that had pinned it was updated."""
    engine().api.tag(image := images.make(program("/bin/sh"), "ENV OLD=1"), f"appliance-test-{image[-16:]}")
    return image


@pytest.fixture(scope="module")
def in_process(tmp_path_factory, images):
    with InProcessAppliance(tmp_path_factory.mktemp("routes"), pool_size=0) as made:
        yield made


def test_a_tag_is_resolved_when_asked_and_an_update_keeps_what_the_admin_chose(
    in_process, images, shell, succeeds
):
    home, tag = in_process.home, f"appliance-test-{os.urandom(8).hex()}"
    engine().api.tag(shell, tag)
    options = ["--timeout", "2m", "--memory", "64m", "--env", "A=b=c", "--workdir", "/tmp", "--signers", "2"]
    digest = succeeds(home, "route", "add", "tagged", "--image", tag, *options, "--", "sh", "-c", "true")
    first = read_routes(home)["tagged"]
    assert (first.to_digest(), first.image, first.argv) == (digest.strip(), shell, ["sh", "-c", "true"])
    assert (first.limits.wall_seconds, first.limits.memory_bytes, first.env["OLD"]) == (120, 64 * MIB, "1")

    engine().api.tag(newer := images.make(program("/bin/sh"), "ENV NEW=1"), tag)
    assert json.loads(succeeds(home, "route", "list", "--json"))["tagged"] == first.model_dump()
    succeeds(home, "route", "update", "tagged", "--memory", "128m")

    second = read_routes(home)["tagged"]
    assert (second.image, second.env.keys() & {"OLD", "NEW"}, second.env["A"]) == (newer, {"NEW"}, "b=c")
    assert (second.argv, second.workdir, second.signers) == (first.argv, "/tmp", 2)
    assert (second.limits.wall_seconds, second.limits.output_bytes) == (120, 32 * MIB)
    assert "2m, 128 MiB, 2 signers  sh -c true" in succeeds(home, "route", "list")


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ("add python --image IMAGE -- sh", 1, "route update python"),
        ("update new", 1, "no route new"),
        ("add ../new --image IMAGE -- sh", 1, "not a valid id or name"),
        ("add new --image no-such-image:0 -- sh", 1, "IMAGE_NOT_PRESENT"),
        ("add new --image IMAGE -- python3", 1, "no executable file 'python3'"),
        ("add new --image IMAGE --memory 1m -- sh", 1, "--memory must be"),
        ("add new --image IMAGE --disk 20 -- sh", 1, "--disk must be"),
        ("add new --image IMAGE --timeout 0 -- sh", 1, "wall_seconds"),
        ("add new --image IMAGE --output 2g -- sh", 1, "below the memory limit"),
        ("add new --image IMAGE --signers 0 -- sh", 1, "signers"),
        ("add new --image IMAGE --workdir here -- sh", 1, "must start with '/'"),
        ("add new --image IMAGE --workdir /input/src -- sh", 1, "working directory"),
        ("add new --image IMAGE --dataset none -- sh", 1, "no data set none"),
        ("add new --image IMAGE --runtime none -- sh", 1, "runtime"),
        ("add new --image IMAGE --disk 1m -- sh", 1, "at least 64m"),
        ("add new --image IMAGE --disk 1g --tmp 1g -- sh", 2, "leave out --tmp"),
        ("add new --image IMAGE --device gpu -- sh", 1, "a CDI name"),
        ("add new --image IMAGE --device example.com/none=0 -- sh", 1, "CDI"),
        ("add new --image IMAGE --device a/b=0 --device a/b=1 -- sh", 2, "one --device"),
        ("add new --image IMAGE --grace 2h -- sh", 1, "grace_seconds"),
        ("add new --image IMAGE", 2, "the command to run"),
        ("add new --image IMAGE --memory lots -- sh", 2, "not a size"),
        ("add new --image IMAGE --env A -- sh", 2, "NAME=VALUE"),
    ],
)
def test_a_route_that_could_not_run_is_refused_with_its_cause(in_process, shell, fails, words, code, cause):
    before = read_routes(in_process.home)
    assert cause in fails(in_process.home, "route", *words.replace("IMAGE", shell).split(), code=code)
    assert read_routes(in_process.home) == before


def test_a_route_too_large_for_a_receipt_is_refused(in_process, shell, fails):
    words = ["sh", "-c", *["x" * 100_000] * 2]
    assert "too large" in fails(in_process.home, "route", "add", "new", "--image", shell, "--", *words)


def test_a_routes_data_set_is_at_data_and_a_changed_byte_in_it_refuses(
    in_process, shell, succeeds, fails, tmp_path
):
    home, argv = in_process.home, ["--image", shell, "--", "sh", "-c", "read line </data/a/b; echo $line"]
    succeeds(home, "dataset", "add", "sealed", write_files(tmp_path / "sealed", {"x": ""}), "--sealed")
    assert "is sealed" in fails(home, "route", "add", "data", "--dataset", "sealed", *argv)
    succeeds(home, "dataset", "add", "open", write_files(tmp_path / "open", {"a/b": "stored\n"}), "--public")
    succeeds(home, "route", "add", "data", "--dataset", "open", *argv)
    shutil.rmtree(tmp_path / "open")
    first, second = (in_process.fields(in_process.submit(route="data")) for _ in range(2))

    assert in_process.present(in_process.sign(first)).ok
    assert in_process.stdout(first["job_id"]) == "stored\n"

    (home.datasets / "open/files/a/b").write_text("Stored\n")
    verdict = in_process.present(in_process.sign(second))
    assert (verdict.code, verdict.step, in_process.is_spent(second["nonce"])) == (
        "ROUTE_MANIFEST_MISMATCH",
        7,
        False,
    )


def test_a_rehearsal_runs_private_files_and_records_nothing(in_process, tmp_path):
    code = "import sys; print(sys.stdin.read(), open('/data/d').read()); open('/output/x', 'w').write('kept')"
    files, data = (
        write_files(tmp_path / "in", {"main.py": code}),
        write_files(tmp_path / "data", {"d": "data"}),
    )
    (files / "main.py").chmod(0o600)
    before, out = in_process.home.entries.read_bytes(), tmp_path / "out"

    ran = in_process.cli(
        "rehearse", "python", "--input", files, "--data", data, "--text", "hi", "--out", out, umask=0o077
    )

    assert (ran.stdout, (out / "output/x").read_text()) == ("hi data\n", "kept")
    assert in_process.home.entries.read_bytes() == before


def test_a_rehearsal_says_that_it_lacks_the_route_s_data_set(in_process, succeeds, command, tmp_path):
    home, data = in_process.home, write_files(tmp_path / "data", {"d": "data"})
    succeeds(home, "dataset", "add", "wards", data)
    succeeds(home, "route", "add", "wards", "--image", IMAGE, "--dataset", "wards", "--", "cat", "/data/d")
    code, printed, said = command(home, "rehearse", "wards")
    assert (code, printed) == (1, "") and "--data" in said
    code, printed, said = command(home, "rehearse", "wards", "--data", data)
    assert (code, printed) == (0, "data") and "--data" not in said


@pytest.mark.parametrize("program", ["sh", "bash"])
@pytest.mark.parametrize("script", ["set -e\nls\n", "ls\n", "ls /tmp\n"])
def test_a_script_with_windows_line_ends_is_told_so(in_process, command, tmp_path, program, script):
    words = "rehearse", "--image", IMAGE, "--input", tmp_path, "--", program, "/input/run.sh"
    (tmp_path / "run.sh").write_text(script, newline="\r\n")
    code, _, said = command(in_process.home, *words)
    assert code == 1 and "line ends" in said


def test_line_ends_that_a_job_lived_through_do_not_hide_its_wall(in_process, command):
    script = "ls\r\npython3 -c 'import absent'"
    code, _, said = command(in_process.home, "rehearse", "--image", IMAGE, "--", "sh", "-c", script)
    assert code == 1 and "image build" in said and "line ends" not in said


def test_a_rehearsal_gets_the_files_that_a_job_would(in_process, shell, tmp_path):
    files = write_files(tmp_path / "in", {"kept": "", ".env": "", "a.log": "", ".gitignore": "*.log"})
    ran = in_process.cli(
        "rehearse", "--image", shell, "--input", files, "--", "sh", "-c", "echo /input/* /input/.[!.]*"
    )
    assert ran.stdout.split() == ["/input/kept", "/input/.gitignore"]


def test_a_rehearsal_needs_no_home_and_fails_as_its_job_does(in_process, shell):
    words = ["rehearse", "--image", shell, "--", "sh", "-c", "cd /input && echo here; exit 3"]
    ran = in_process.cli(*words, check=False, env={"APPLIANCE_HOME": ""}, umask=0o077)
    assert (ran.returncode, ran.stdout) == (1, "here\n")
    assert "EXECUTION_FAILED: exit 3" in ran.stderr


def test_a_rehearsal_names_the_wall_that_its_route_puts_in_the_way(in_process, shell, command):
    words = ["--image", shell, "--", "sh", "-c", "echo >result"]
    assert "wrote output/result" in command(in_process.home, "rehearse", *words)[2]
    assert "wrote to a read-only path" in command(in_process.home, "rehearse", "--workdir=/input", *words)[2]


def test_an_update_keeps_the_disk_and_the_allowance_unless_told(in_process, shell, succeeds):
    def after(*words):
        succeeds(in_process.home, "route", *words)
        return read_route(in_process.home.route("kept"))

    engine().api.tag(shell, tag := f"appliance-test-{os.urandom(8).hex()}")
    first = after(
        "add", "kept", "--image", tag, "--disk", "1g", "--grace", "1m", "--allow-grants", "--", "sh"
    )
    assert (first.limits.output_bytes, first.limits.grace_seconds) == (1 << 30, 60)
    assert after("update", "kept").manifest == first.manifest
    assert "1 GiB disk, allows grants  sh" in succeeds(in_process.home, "route", "list")

    second = after("update", "kept", "--disk", "0", "--memory", "64m")
    assert (second.limits.output_bytes, second.limits.tmp_bytes, second.allow_grants) == (
        16 * MIB,
        32 * MIB,
        True,
    )
    assert after("update", "kept", "--disk", "1g", "--memory", "1g").manifest == first.manifest

    engine().api.tag(IMAGE, tag)
    try:
        withdrawn = after("update", "kept", "--no-allow-grants")
    finally:
        engine().api.remove_image(tag)
    assert (withdrawn.manifest, withdrawn.allow_grants) == (first.manifest, False)
    assert "kept" not in in_process.client.identity().grant_routes


@pytest.mark.parametrize("argv", ["python3", "sh"])
def test_a_route_lists_the_packages_that_its_python_would_import(in_process, succeeds, tmp_path, argv):
    files = {
        "Dockerfile": f"FROM {IMAGE}\nCOPY . /usr/local/lib/python3.11/dist-packages/",
        "a_b-1.0.dist-info/METADATA": "Name: a-b\nVersion: 1.0rc1\n",
        "odd-1.dist-info/METADATA": "Name: \x1b[2J\nVersion: 1\n",
        "empty-1.dist-info/METADATA": "",
    }
    image = engine().images.build(path=str(write_files(tmp_path, files)), rm=True)[0].id
    try:
        succeeds(in_process.home, "route", "add", f"with-{argv}", "--image", image, "--", argv)
    finally:
        engine().api.remove_image(image, force=True)
    assert in_process.client.identity().packages[f"with-{argv}"] == {"a-b": "1.0rc1"}
    assert "\n  Python packages: a-b==1.0rc1\n" in succeeds(in_process.home, "route", "list")


def test_an_update_names_the_climbs_and_grants_that_it_would_strand_and_asks(appliance, command, monkeypatch):
    def update(*words):
        return command(appliance.home, "route", "update", "python", *words)

    def answering(answer):
        keyboard, terminal = os.openpty()
        with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
            keys.write(answer)
            words = [*COMMAND, "route", "update", "python", "--memory", "128m"]
            return subprocess.run(words, stdin=stdin, capture_output=True, env=appliance.environment())

    monkeypatch.setenv("XDG_CONFIG_HOME", str(appliance.folder / "agent"))
    assert update("--allow-grants")[0] == 0
    climb = Climber(appliance).open()
    appliance.approve(grant := appliance.client.request_grant("python", jobs=1, seconds=3600).id)
    assert appliance.wait(grant).code == "GRANT_OPENED"
    before = read_routes(appliance.home)

    assert update()[::2] == (0, "python is unchanged\n")
    code, _, said = update("--memory", "128m")
    assert (code, f"climb {climb}:" in said, f"grant {grant}:" in said) == (1, True, True)
    assert "no terminal" in said
    assert answering(b"n\n").returncode == 1
    assert read_routes(appliance.home) == before

    assert answering(b"y\n").returncode == 0
    assert read_routes(appliance.home)["python"].limits.memory_bytes == 128 * MIB
    # They are stranded already, until the route is as they name it again.
    assert climb not in update("--memory", "256m")[2]
    code, _, said = update("--memory", "64m", "--yes")
    assert (code, f"climb {climb}:" in said) == (0, True)
