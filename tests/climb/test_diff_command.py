"""`climb diff`, at a home and through a gateway."""

import os
import pty
import subprocess
import sys

import pytest

from appliance.admin.prune import prune
from appliance.client import ApplianceError, NotFound
from appliance.experiment.render import patch
from appliance.experiment.render.patch_format import Version
from appliance.experiment.results.methods import find_attempt, find_baseline, method_of
from appliance.experiment.results.overview import overview_of
from tests.climb.climber import Climber, solver
from tests.climb.patching import git_apply, versions_in, write_versions
from tests.climb.samples import attempts, signed_plan
from tests.support.gateway import Gateway

pytestmark = pytest.mark.engine

OLD = {"a": b"file\n", "gone": b"", "run me": b"x", "crlf": b"1\r\n2\r\n", "weights": b"\0\1", "same": b"s"}
NEW = {"a/b": b"\x1b[2J\r\x9b\xc2\x9b", 'é "q"': b"", "crlf": b"1\r\n3\r\n", "weights": b"\0\2", "same": b"s"}


def method(right, files):
    return {
        name: Version(data, False) for name, data in (files | {"main.py": solver(right).encode()}).items()
    }


BASELINE = method(8, OLD)
METHODS = [method(19, NEW) | {"run me": Version(b"x", True)}, method(3, OLD), BASELINE]


@pytest.fixture(scope="module")
def climber(shared):
    """#0 leads, #1 lost, and #2 is the baseline itself."""
    climber = Climber(shared)
    climber.climb = climber.open(
        sealed=climber.sealed(baseline=str(write_versions(shared.folder / "base", BASELINE)))
    )
    climber.ids = []
    for number, files in enumerate(METHODS):
        folder = write_versions(shared.folder / f"method-{number}", files)
        climber.ids.append(climber.client.submit(climber.climb, kind="candidate", input=folder))
        shared.wait(climber.ids[-1])
    return climber


def diff(climber, *words, stdout=subprocess.PIPE, gateway=None):
    place = {"APPLIANCE_HOME": str(climber.home.root)}
    if gateway:
        place = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("viewer")}
    command = [sys.executable, "-m", "appliance.cli", "climb", "diff", *words]
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"]} | place, stdout=stdout, stderr=subprocess.PIPE
    )


def test_the_baseline_and_the_patch_make_the_attempt_at_a_home_and_over_http(climber, tmp_path):
    with Gateway(climber.home) as gateway:
        for number, names in enumerate([[], ["1"]]):
            done, served = (
                diff(climber, climber.climb, *names),
                diff(climber, climber.climb, climber.ids[number], gateway=gateway),
            )
            assert (done.returncode, served.returncode, served.stdout) == (0, 0, done.stdout)
            git_apply(folder := write_versions(tmp_path / str(number), BASELINE), done.stdout)
            assert versions_in(folder) == METHODS[number] and b"a/same" not in done.stdout


def test_the_baselines_own_files_give_an_empty_patch(climber):
    done = diff(climber, climber.climb, "#2")
    assert (done.returncode, done.stdout) == (0, b"") and climber.ids[2].encode() in done.stderr


def test_a_terminal_gets_no_control_character(climber):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        assert diff(climber, climber.climb, stdout=terminal).returncode == 0
        shown = screen.read(1 << 16).decode().replace("\r\n", "")
    assert "+\\x1b[2J\\r\\x9b\\x9b" in shown and shown.isprintable()


def test_a_file_that_is_not_the_one_on_record_gives_no_patch_at_all(climber):
    path = climber.home.job(climber.ids[0]).input / "weights"
    path.write_bytes(b"\0\3")
    done = diff(climber, climber.climb)
    path.write_bytes(NEW["weights"])
    assert (done.returncode, done.stdout) == (1, b"") and b"'weights'" in done.stderr


def test_a_file_that_is_too_large_is_named(climber, monkeypatch):
    monkeypatch.setattr(patch, "MAX_FILE_BYTES", 50)
    overview = climber.overview(climber.climb)
    with pytest.raises(ApplianceError, match=r"main\.py"):
        next(
            patch.make_patch(
                climber.client, find_baseline(climber.client, overview)[0], method_of(overview.attempts[1])
            )
        )


def test_with_no_baseline_the_first_accepted_attempt_stands_in_and_is_named(climber, tmp_path):
    climb = climber.open()
    climber.attempt(climb, solver(0))
    for refused in diff(climber, climb), diff(climber, climb, "0"):
        assert (refused.returncode, refused.stdout) == (1, b"") and refused.stderr.startswith(b"error: ")
    climber.attempt(climb, solver(5))
    climber.attempt(climb, solver(9))
    done = diff(climber, climb)
    git_apply(write_versions(tmp_path, method(5, {})), done.stdout)
    assert versions_in(tmp_path) == method(9, {}) and b"against #1" in done.stderr


def test_pruning_leaves_the_winners_patch_and_no_other(climber):
    before = diff(climber, climber.climb).stdout
    climber.close(climber.climb)
    prune(climber.home, -120, on_each=str)
    gone = diff(climber, climber.climb, "1")
    assert diff(climber, climber.climb).stdout == before
    assert (gone.returncode, gone.stdout) == (1, b"") and b"Pruning" in gone.stderr


def test_an_id_cannot_pass_for_another_attempts_number():
    first, second, third = attempts(plan := signed_plan(), [{"a": 0.1}, {"a": 0.2}, {"a": 0.3}])
    refused = third.model_copy(update={"attempt": None})
    overview = overview_of("c", plan, [first, second.model_copy(update={"job_id": "0"}), refused])
    assert [find_attempt(overview, name).attempt for name in ("#0", "try-0", "1", None)] == [0, 0, 1, 1]
    with pytest.raises(ApplianceError, match="'#0' or '#1'"):
        find_attempt(overview, "0")
    for name in "2", "try-2", "":
        with pytest.raises(NotFound):
            find_attempt(overview, name)
