"""A running job costs nothing when its worker is killed, and its progress can be seen meanwhile."""

import signal

import pytest

from appliance.admin import control
from appliance.admin.erasing import erase
from appliance.core.codes import Code
from appliance.home.files import write_atomic
from tests.breaker.grants import Grant
from tests.climb.climber import SCORER, Climber, solver
from tests.support.home import eventually
from tests.survival.faulty import HELD, FaultyAppliance
from tests.survival.moments import ALL
from tests.survival.mortal import fill_disk_at, kill_at

pytestmark = pytest.mark.engine

SAVES = "open('progress', 'w').write('1'); open('large', 'wb').write(bytes(2 << 20))"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("outliving")) as made:
        made.audience = made.client.identity().audience
        made.revive()
        yield made
        made.audit()


def kill(faulty):
    faulty.stop(number=signal.SIGKILL)


def test_a_job_goes_on_through_two_kills_whatever_has_changed_since_its_launch(faulty):
    earlier = faulty.run().job_id
    job_id = faulty.begin(SAVES + HELD + "open('/output/copy', 'w').write(open('/input/main.py').read())")
    kill(faulty)
    assert erase(faulty.home, [earlier]).faults == []
    faulty.revive()
    eventually(lambda: faulty.heartbeat().running == [job_id], "it to be taken over")
    kill(faulty)
    control.pause(faulty.home)
    write_atomic(faulty.home.revoked_keys, faulty.key.with_suffix(".pub").read_bytes())
    faulty.let_go()
    faulty.revive()

    verdict = faulty.wait(job_id)

    write_atomic(faulty.home.revoked_keys, b"")
    control.resume(faulty.home)
    assert (verdict.code, verdict.exit_code, faulty.stdout(job_id)) == (
        Code.EXECUTION_COMPLETED,
        0,
        "begun\nended\n",
    )
    assert [each.path for each in verdict.outputs[2:]] == ["output/copy", "output/large", "output/progress"]
    assert not faulty.home.job(job_id).unfinished.exists() and faulty.runs.counts()[job_id] == 1


def test_a_granted_job_that_is_cancelled_while_no_worker_runs_is_stopped_by_the_next(faulty):
    grant = Grant(faulty)
    grant.edit_route(allow_grants=True)
    faulty.await_start(job_id := grant.open().job(program=SAVES + HELD).id)
    kill(faulty)
    control.cancel(faulty.home, grant.id)
    faulty.revive()
    verdict = faulty.wait(job_id)
    assert (verdict.code, verdict.grant.id, len(verdict.outputs)) == (Code.EXECUTION_CANCELLED, grant.id, 4)


def test_a_passing_fault_costs_a_cancelled_job_nothing(faulty):
    job_id = faulty.begin(SAVES + HELD)
    faulty.worker.order(fill_disk_at, "before sandbox.results._store_file")
    control.cancel(faulty.home, job_id)
    verdict = faulty.wait(job_id)
    assert (verdict.code, verdict.outputs[2].path) == (Code.EXECUTION_CANCELLED, "output/large")


def test_small_files_are_mirrored_while_it_runs_and_outlast_its_sandbox(faulty, tmp_path):
    replaces = "os.system('rm progress; mkdir progress; printf 2 >progress/next; sleep 99')"
    mirror = faulty.home.job(job_id := faulty.begin(SAVES + HELD + replaces)).unfinished
    eventually((mirror / "progress").exists, "the mirror")
    faulty.cli("fetch", job_id, "--unfinished", "--out", tmp_path / "early")
    assert [path.name for path in (tmp_path / "early/unfinished").iterdir()] == ["progress"]
    faulty.verify()
    faulty.let_go()
    eventually((mirror / "progress/next").exists, "the mirror to follow")

    faulty.kill_sandbox(job_id)

    verdict = faulty.wait(job_id)
    assert verdict.code is Code.EXECUTION_INDETERMINATE
    assert [each.path for each in verdict.outputs] == ["stdout", "stderr", "unfinished/progress/next"]
    faulty.client.fetch(job_id, tmp_path / "late")
    assert (tmp_path / "late/unfinished/progress/next").read_text() == "2"


@pytest.mark.parametrize(
    "step", ["step 9", "launch not on record", "step 10, not launched", "step 10, running"]
)
def test_an_attempt_is_scored_once_whenever_its_worker_dies_between_its_two_sandboxes(faulty, step):
    climb = (climber := Climber(faulty)).open()
    faulty.await_start(attempt := climber.send(climb, solver(15, HELD)))
    kill(faulty)
    control.pause(faulty.home)
    faulty.let_go()
    faulty.revive()
    # The pause holds the scorer back, and its candidate's answers are collected meanwhile.
    eventually(lambda: any(faulty.home.work.glob("*/cases/*/answers/answers.json")), "the answers")
    assert not faulty.home.job(attempt).unfinished.exists()
    faulty.worker.order(kill_at, ALL[step])
    control.resume(faulty.home)
    faulty.await_death(step)
    faulty.revive()

    verdict = faulty.wait(attempt)

    assert (verdict.accepted, verdict.score, faulty.runs.counts()[attempt]) == (True, 0.75, 2)
    assert climber.markers_in(faulty.home.outbox) == set()


def test_a_successor_launches_no_scorer_for_a_key_that_has_been_revoked(faulty):
    climb = (climber := Climber(faulty)).open()
    faulty.await_start(attempt := climber.send(climb, solver(15, HELD)))
    kill(faulty)
    write_atomic(faulty.home.revoked_keys, faulty.key.with_suffix(".pub").read_bytes())
    faulty.let_go()
    faulty.revive()
    verdict = faulty.wait(attempt)
    write_atomic(faulty.home.revoked_keys, b"")
    assert (verdict.code, faulty.runs.counts()[attempt]) == (Code.ROUTE_CHANGED_AFTER_AUTHORIZATION, 1)


def test_nothing_of_a_scorer_or_of_a_candidates_answers_is_mirrored(faulty):
    climb = (climber := Climber(faulty)).open(
        scorer=SCORER + "sys.stdout.flush(); import time; time.sleep(2)"
    )
    attempt = climber.send(climb, solver(15) + "time.sleep(2)")

    def has_ended():
        assert not any(faulty.home.root.glob(f"*/*/{attempt}/**/unfinished"))
        return faulty.home.job(attempt).verdict.exists()

    eventually(has_ended)
    assert faulty.wait(attempt).accepted and climber.markers_in(faulty.home.outbox) == set()


def test_a_worker_that_is_told_to_stop_while_the_engine_is_away_leaves_its_job_to_the_next(faulty):
    job_id = faulty.begin(HELD)
    faulty.proxy.cut()
    assert faulty.stop() == 0
    faulty.proxy.mend()
    faulty.let_go()
    faulty.revive()
    assert faulty.wait(job_id).ok and faulty.stdout(job_id) == "begun\nended\n"
