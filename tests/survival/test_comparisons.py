"""kill -9 at each point of a rematch and of a closing: no run repeats, and our fault loses no sealed set."""

import signal

import pytest

from appliance.admin import control
from appliance.admin.backup import back_up
from appliance.admin.restore import restore
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import Code
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.room import MIN_FREE_BYTES
from tests.climb.climber import Climber, solver
from tests.climb.test_comparisons import runs_of
from tests.support.home import eventually
from tests.survival.faulty import HELD, FaultyAppliance, filled, verify
from tests.survival.moments import ALL
from tests.survival.mortal import fill_disk_at, kill_at, lose_at, stop_while_publishing_a_run, write_at

pytestmark = pytest.mark.engine

HARMLESS = [
    ALL["step 6, half copied"],
    ALL["step 8, not committed"],
    ALL["verdict not published"],
    ALL["verdict half published"],
    ALL["step 10, running"],
    "after climb.scoring.read_scores",
    "after worker.permits.climb.runs._settlement",
    ALL["verdict not committed"],
]
# Between a run's spend and its launch.
LOSING_A_RUN = [
    ALL["step 8, committed"],
    ALL["admission half published"],
    ALL["step 9"],
    ALL["launch not on record"],
    ALL["step 10, not launched"],
]
AT_THE_END = "after worker.permits.climb.referee._hand_over"
PAIRS = len(LOSING_A_RUN)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("comparisons")) as made:
        made.revive()
        yield made
        made.audit()


def kill_at_each(faulty, moments):
    """The pause holds the comparison still while each new worker is told where to die."""
    for moment in moments:
        faulty.worker.order(kill_at, moment)
        control.resume(faulty.home)
        assert faulty.worker.wait(300) == -9, f"it was not killed {moment}: {faulty.worker_log()}"
        control.pause(faulty.home)
        faulty.revive()
    control.resume(faulty.home)


def lost_runs(climber, climb, code=Code.EXECUTION_NOT_STARTED):
    verdicts = [verdict for _, verdict in runs_of(climber, climb) if verdict]
    return sum(verdict.code is code for verdict in verdicts)


def test_a_rematch_outlives_a_kill_at_each_point(faulty):
    climb = (climber := Climber(faulty)).open(rematch=PAIRS)
    control.pause(faulty.home)
    candidate = climber.send(climb, solver(15))

    kill_at_each(faulty, [ALL["verdict not published"], *LOSING_A_RUN, *HARMLESS, AT_THE_END])

    attempt = faulty.wait(candidate)
    assert (attempt.accepted, attempt.score, len(attempt.rematch.pairs)) == (True, 0.75, PAIRS)
    assert attempt.rematch.replaced == lost_runs(climber, climb) == PAIRS


def test_a_closing_outlives_a_kill_at_each_point(faulty):
    climber = Climber(faulty)
    climb = climber.open(sealed=climber.sealed(runs=PAIRS))
    assert climber.attempt(climb, solver(20)).accepted
    control.pause(faulty.home)
    request = faulty.client.submit(climb, kind="close")
    of_the_closing_itself = [ALL["step 8, not committed"], ALL["step 8, committed"]]

    kill_at_each(faulty, [*of_the_closing_itself, *LOSING_A_RUN, *HARMLESS, AT_THE_END])

    found = faulty.wait(request).confirmation
    assert (found.result, found.look, len(found.pairs)) == ("CONFIRMED", 1, PAIRS)
    assert found.replaced == lost_runs(climber, climb) == PAIRS and found.notes[-1].endswith(" 5.")


def test_an_opening_outlives_a_kill_at_each_point_and_never_opens_without_its_baseline(faulty):
    climber = Climber(faulty)
    climb = climber.plan(sealed=climber.sealed())
    faulty.worker.order(kill_at, ALL["step 8, committed"])
    faulty.approve(climb)
    assert faulty.worker.wait(300) == -9
    control.pause(faulty.home)
    faulty.revive()

    kill_at_each(faulty, [ALL["step 9"], ALL["step 10, running"], ALL["verdict not committed"], AT_THE_END])

    opened = faulty.wait(climb)
    assert (opened.code, opened.baseline.score, opened.baseline.replaced) == (Code.CLIMB_OPENED, 0.4, 1)


def test_room_for_the_closing_is_asked_for_before_the_nonce_and_before_the_sealed_set_is_spent(
    disk, tmp_path
):
    with FaultyAppliance(disk, tmp_path / "log") as faulty:
        faulty.revive()
        climber = Climber(faulty)
        climb = climber.plan(sealed=climber.sealed())
        with filled(disk, but=100 << 20):
            refused = climber.admit(climb)
        assert (refused.code, faulty.is_spent(refused.nonce)) == (Code.NO_ROOM_FOR_COMPARISON, False)

        climb = climber.open(sealed=climber.sealed())
        assert climber.attempt(climb, solver(20)).accepted
        with filled(disk, but=100 << 20):
            request = faulty.client.submit(climb, kind="close")
            await_problem(faulty, "disk", "sealed set unspent")
            assert faulty.client.state(request).admission is None
        found = faulty.wait(request).confirmation
        assert (found.result, found.look) == ("CONFIRMED", 1)


def test_no_more_pairs_are_replaced_than_the_plan_has(faulty):
    climber = Climber(faulty)
    climb = climber.open(sealed=climber.sealed(runs=1))
    assert climber.attempt(climb, solver(20)).accepted
    control.pause(faulty.home)
    request = faulty.client.submit(climb, kind="close")

    kill_at_each(faulty, [ALL["step 9"]] * 2)

    found = faulty.wait(request).confirmation
    assert (found.result, found.replaced, "faults of the appliance" in found.reason) == (
        "NOT_CONFIRMED",
        1,
        True,
    )


def test_a_runs_scores_wait_out_a_full_disk(faulty):
    climber = Climber(faulty)
    climb = climber.open(sealed=climber.sealed(runs=1))
    assert climber.attempt(climb, solver(20)).accepted
    faulty.worker.order(fill_disk_at, "before worker.permits.climb.runs.write_atomic")

    found = faulty.wait(faulty.client.submit(climb, kind="close")).confirmation

    assert (found.result, found.replaced) == ("CONFIRMED", 0)


def begun(faulty):
    """The runs in which the method has printed something, whether they have ended or not."""
    ended = {path for path in faulty.home.scoring.glob("run-*/run-candidate/stdout") if path.stat().st_size}
    return ended | faulty.printing_runs()


def close_and_hold_the_winner(faulty, then="", runs=1):
    climber, before = Climber(faulty), len(begun(faulty))
    climb = climber.open(sealed=climber.sealed(runs=runs))
    held = "if data['marker']:" + (HELD + then).replace("\n", "\n    ")
    assert climber.attempt(climb, solver(20, held)).accepted
    request = faulty.client.submit(climb, kind="close")
    eventually(lambda: len(begun(faulty)) == before + 1, "the winner's sealed run")
    return climber, climb, request, before


def await_problem(faulty, part, words):
    eventually(lambda: words in faulty.heartbeat().problems.get(part, ""), f"a problem that says {words!r}")


def test_a_full_disk_before_or_during_a_sealed_run_neither_loses_nor_replaces_it(disk, tmp_path):
    with FaultyAppliance(disk, tmp_path / "log") as faulty:
        faulty.revive()
        climber, climb, request, _ = close_and_hold_the_winner(faulty, "print('x' * (4 << 20))", runs=5)

        with filled(disk, but=100 << 20):  # Enough for this run, and too little to begin another.
            with filled(disk, but=MIN_FREE_BYTES + (1 << 20)):
                faulty.let_go()
                await_problem(faulty, "disk", "cannot be stored")
            await_problem(faulty, "disk", "the worker's storage failed")
            assert all(verdict for _, verdict in runs_of(climber, climb))
        eventually(lambda: faulty.let_go() or faulty.home.job(request).verdict.exists(), "the closing", 300)

        found = faulty.wait(request).confirmation
        assert (found.result, found.replaced) == ("CONFIRMED", 0)
        eventually(lambda: not faulty.printing_runs(), "the last run's copy to go")
        assert [path.read_bytes()[-3:] for path in begun(faulty)] == [b"xx\n"] * 5

        for cancelled in ("climb", "request"):
            _, climb, request, _ = close_and_hold_the_winner(faulty, "print('x' * (4 << 20))")
            with filled(disk, but=MIN_FREE_BYTES + (1 << 20)):
                faulty.let_go()
                await_problem(faulty, "disk", f"{runs_of(climber, climb)[-1][0].job_id} cannot be stored")
                control.cancel(faulty.home, climb if cancelled == "climb" else request)
                assert faulty.wait(request).confirmation.result == "NOT_CONFIRMED"
        faulty.audit()


@pytest.mark.parametrize(("is_gone", "ending"), [(True, ("CONFIRMED", 1)), (False, ("NOT_CONFIRMED", 0))])
def test_after_a_takeover_a_run_is_replaced_only_if_its_method_cannot_be_to_blame(faulty, is_gone, ending):
    climber, climb, request, _ = close_and_hold_the_winner(faulty)
    faulty.stop(number=signal.SIGKILL)
    if is_gone:
        faulty.kill_sandbox(runs_of(climber, climb)[-1][0].job_id)
    faulty.revive()
    if not is_gone:
        faulty.worker.order(lose_at, "before sandbox.following.list_files")
    eventually(lambda: faulty.let_go() or faulty.home.job(request).verdict.exists(), "the closing", 300)
    found = faulty.wait(request).confirmation
    assert (found.result, found.replaced) == ending


def test_a_closing_waits_for_its_sealed_set_to_be_put_back(faulty):
    climber, climb, request, _ = close_and_hold_the_winner(faulty, runs=5)
    record = faulty.home.datasets / climber.overview(climb).plan.sealed.dataset.name / "dataset.json"
    record.rename(aside := faulty.folder / "aside")
    eventually(lambda: faulty.let_go() or f"{climb} waits" in str(faulty.heartbeat().problems), "the wait")

    aside.rename(record)
    eventually(lambda: faulty.let_go() or faulty.home.job(request).verdict.exists(), "the closing", 300)

    found = faulty.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 0)


def test_a_run_is_replaced_if_its_worker_is_stopped_between_the_spend_and_the_launch(faulty):
    climber = Climber(faulty)
    climb = climber.open(sealed=climber.sealed(runs=1))
    assert climber.attempt(climb, solver(20)).accepted
    faulty.worker.order(stop_while_publishing_a_run)
    request = faulty.client.submit(climb, kind="close")

    assert faulty.worker.wait(60) == 0
    faulty.revive()

    found = faulty.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 1)


def test_the_queue_is_not_read_during_a_timed_run(faulty, tmp_path):
    climber, before = Climber(faulty), len(begun(faulty))
    timed = {"gauges": {"a": {}, "wall_seconds": {"floor": 100, "target": 0}}}
    climb = climber.open(sealed=climber.sealed(runs=5, confirm_gauges=["wall_seconds"]), **timed)
    assert climber.attempt(climb, solver(20, "if data['marker']:" + HELD.replace("\n", "\n    "))).accepted
    request = faulty.client.submit(climb, kind="close")
    eventually(lambda: len(begun(faulty)) > before, "the winner's sealed run")
    faulty.worker.order(write_at, "before worker.intake.queue.read_request", read := tmp_path / "read", b"")

    # A cancellation is taken up meanwhile, so the worker has looked at the queue since the job came.
    waiting, cancelled = faulty.submit(), faulty.submit()
    assert faulty.client.cancel(cancelled).code is Code.JOB_CANCELLED
    assert not read.exists()
    remove(faulty.home.queue / cancelled)

    control.cancel(faulty.home, climb)
    assert faulty.wait(request).confirmation.result == "NOT_CONFIRMED"
    faulty.approve(waiting)
    assert faulty.wait(waiting).ok and read.exists()


def test_a_run_outlives_the_loss_of_every_connection_to_the_engine(faulty):
    _, _, request, _ = close_and_hold_the_winner(faulty)

    faulty.proxy.restart()
    faulty.let_go()

    found = faulty.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 0)


def test_a_sandbox_that_dies_while_the_engine_lives_counts_against_its_method(faulty):
    climber, climb, request, _ = close_and_hold_the_winner(faulty)

    faulty.kill_sandbox(runs_of(climber, climb)[-1][0].job_id)

    found = faulty.wait(request).confirmation
    assert (found.result, found.replaced) == ("NOT_CONFIRMED", 0)


def test_a_run_lost_with_the_engine_is_replaced_and_a_restore_ends_what_was_under_way(faulty, tmp_path):
    climber, climb, request, _ = close_and_hold_the_winner(faulty)
    back_up(faulty.home, tmp_path / "backup")

    faulty.proxy.cut()
    faulty.kill_sandbox(runs_of(climber, climb)[-1][0].job_id)
    faulty.proxy.mend()
    eventually(lambda: lost_runs(climber, climb, Code.EXECUTION_INDETERMINATE), "the run to be lost")
    eventually(lambda: faulty.let_go() or faulty.home.job(request).verdict.exists(), "the closing", 300)

    found = faulty.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 1)
    restore(restored := Home(tmp_path / "restored"), tmp_path / "backup")
    ended = ClosingVerdict.read(restored.job(request).verdict.read_bytes()).confirmation
    assert (ended.result, ended.reason) == ("NOT_CONFIRMED", "a restore ended it")
    assert verify(restored.root).unsettled == 0
