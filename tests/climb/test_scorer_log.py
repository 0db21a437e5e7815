"""`scorer-log`: the admin reads what a scorer printed."""

import re
import tarfile

import pytest

from appliance.admin.prune import prune
from appliance.admin.scoring import find_scorings, is_sealed, streams
from appliance.home.layout import Home
from tests.climb.climber import LABEL, SCORER, answering, solver
from tests.support.home import CHECKOUT

pytestmark = pytest.mark.engine


def read(climber, *words):
    return climber.appliance.cli("scorer-log", *words, check=False)


def test_the_command_that_a_failure_names_shows_its_messages_as_text(own_climber):
    climber = own_climber
    noisy = r"import os; os.write(2, b'first\n' + b'.\n' * 5000 + b'\x1b[2J\xff\xe2\x80\xae')"
    climb = climber.open(scorer=noisy + SCORER)
    assert "no failed scoring" in read(climber, climb).stderr
    failed, crashed = climber.attempt(climb, answering("'crash'")), climber.attempt(climb, "1 / 0")
    done = climber.appliance.cli(*re.search("`appliance (.*)`", failed.detail)[1].split())
    assert done.stdout.startswith(f"{failed.job_id}  SCORER_FAILED: the scorer did not exit with 0")
    assert "  scorer stderr | \\x1b[2J\\xff\\u202e" in done.stdout and LABEL in done.stdout
    assert "| first" not in done.stdout and "| first" in read(climber, failed.job_id, "--all").stdout
    assert read(climber, climb).stdout == done.stdout
    assert "no scorer ran" in read(climber, crashed.job_id).stderr
    assert "nothing has run as absent" in read(climber, "absent").stderr

    climber.close(climb)
    prune(climber.home, -60, on_each=str)
    gone = read(climber, failed.job_id)
    assert gone.returncode == 1 and "have been pruned" in gone.stderr


def test_a_failed_run_of_a_rematch_comes_with_its_attempt(climber):
    climb = climber.open(rematch=5)
    attempt = climber.attempt(climb, answering("'crash' if json.load(sys.stdin)['seed'] else [0] * 20"))
    assert "SCORER_FAILED" in attempt.rematch.failure
    own, run = re.split(r"^run-\w+ .*\n", read(climber, attempt.job_id).stdout, flags=re.M)
    assert "scorer stdout | " in own and "scorer stdout | " not in run and LABEL in run


def test_a_climb_that_did_not_open_shows_why_and_its_sealed_run_only_when_asked(climber):
    crashing = climber.folder(solver(8, before="sys.exit('no such column')"))
    climber.admit(climb := climber.plan(sealed=climber.sealed(baseline=str(crashing))))
    shown = read(climber, climb).stdout
    assert shown.startswith(f"{climb}  BASELINE_FAILED: ")
    assert "candidate stderr | no such column" in shown and re.search(r"fault \| .*EXECUTION_FAILED", shown)

    spoilt = climber.folder(solver(8, when_sealed=0))
    climber.admit(climb := climber.plan(sealed=climber.sealed(baseline=str(spoilt))))
    done = read(climber, climb)
    assert (done.returncode, done.stdout) == (1, "") and "Add --sealed" in done.stderr
    shown = read(climber, climb, "--sealed").stdout
    assert shown.startswith(f"{climb}  BASELINE_AT_FLOOR: ") and "fault | a is 0" in shown


def test_the_runs_that_version_0_3_recorded_are_still_found_by_their_owner(tmp_path):
    with tarfile.open(CHECKOUT / "tests/fixtures/0.3.0/home.tar.gz") as archive:
        archive.extractall(tmp_path)
    home = Home(tmp_path / "home")
    runs = [find_scorings(home, path.name)[0] for path in sorted(home.scoring.glob("run-*"))]
    run = next(run for run in runs if run.owner.job_id == "spent-end")
    assert run.admission.run_for is None and is_sealed(home, run) and list(streams(home, run))
    assert [each.id for each in find_scorings(home, "spent-end")] == ["spent-end"]
    # That version marked a failed run only by keeping no scores.
    (home.scoring / run.id / "scores.json").unlink()
    assert [each.id for each in find_scorings(home, "spent-end")] == ["spent-end", run.id]


def test_a_sealed_run_is_shown_only_when_asked_for_as_such(climber):
    climb = climber.open(sealed=climber.sealed())
    climber.attempt(climb, solver(20, before="assert not data['marker'], 'sealed ' + data['marker']"))
    closing = climber.close(climb)
    shown = read(climber, closing.job_id, "--sealed").stdout
    assert "candidate stderr | AssertionError: sealed sealed-marker" in shown
    for job_id in closing.job_id, climb, re.search(r"^run-\w+", shown, re.M)[0]:
        done = read(climber, job_id)
        assert (done.returncode, done.stdout) == (1, "") and "Add --sealed" in done.stderr
