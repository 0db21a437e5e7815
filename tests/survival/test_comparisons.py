"""kill -9 at each point of a rematch and of a closing: no run repeats, and our fault loses no sealed set."""

import pytest

from appliance.admin import control
from appliance.admin.backup import back_up
from appliance.admin.restore import restore
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import Code
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.room import MIN_FREE_BYTES
from tests.climb.lab import Lab, solver
from tests.climb.test_comparisons import runs_of
from tests.support.home import eventually
from tests.survival.moments import ALL
from tests.survival.mortal import fill_disk_at, kill_at, stop_while_publishing_a_run, write_at
from tests.survival.rig import HELD, Rig, filled, verify

HARMLESS = [
    ALL["step 6, half copied"],
    ALL["step 8, not committed"],
    ALL["verdict not published"],
    ALL["verdict half published"],
]
LOSING_A_RUN = [
    ALL["step 8, committed"],
    ALL["admission half published"],
    ALL["step 9"],
    ALL["step 10, not launched"],
    ALL["step 10, running"],
    "after climb.scoring.read_scores",
    "after worker.permits.climb.runs._settlement",
    ALL["verdict not committed"],
]
AT_THE_END = "after worker.permits.climb.referee._hand_over"
PAIRS = len(LOSING_A_RUN) + 1


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("comparisons")) as made:
        made.revive()
        yield made
        made.audit()


def kill_at_each(rig, moments):
    """The pause holds the comparison still while each new worker is told where to die."""
    for moment in moments:
        rig.worker.order(kill_at, moment)
        control.resume(rig.home)
        assert rig.worker.wait(300) == -9, f"it was not killed {moment}: {rig.worker_log()}"
        control.pause(rig.home)
        rig.revive()
    control.resume(rig.home)


def lost_runs(lab, climb):
    verdicts = [verdict for _, verdict in runs_of(lab, climb) if verdict]
    return sum(verdict.code is Code.EXECUTION_INDETERMINATE for verdict in verdicts)


def test_a_rematch_outlives_a_kill_at_each_point(rig):
    climb = (lab := Lab(rig)).open(rematch=PAIRS)
    control.pause(rig.home)
    candidate = lab.send(climb, solver(15))

    kill_at_each(rig, [ALL["verdict not published"], *LOSING_A_RUN, *HARMLESS, AT_THE_END])

    attempt = rig.wait(candidate)
    assert (attempt.accepted, attempt.score, len(attempt.rematch.pairs)) == (True, 0.75, PAIRS)
    assert attempt.rematch.replaced == lost_runs(lab, climb) == PAIRS


def test_a_closing_outlives_a_kill_at_each_point(rig):
    lab = Lab(rig)
    climb = lab.open(sealed=lab.sealed(runs=PAIRS))
    assert lab.attempt(climb, solver(20)).accepted
    control.pause(rig.home)
    request = rig.client.submit(climb, kind="close")
    of_the_closing_itself = [ALL["step 8, not committed"], ALL["step 8, committed"]]

    kill_at_each(rig, [*of_the_closing_itself, *HARMLESS, *LOSING_A_RUN, AT_THE_END])

    found = rig.wait(request).confirmation
    assert (found.result, found.look, len(found.pairs)) == ("CONFIRMED", 1, PAIRS)
    assert found.replaced == lost_runs(lab, climb) == PAIRS and found.notes[-1].endswith(" 9.")


def test_an_opening_outlives_a_kill_at_each_point_and_never_opens_without_its_baseline(rig):
    lab = Lab(rig)
    climb = lab.plan(sealed=lab.sealed())
    rig.worker.order(kill_at, ALL["step 8, committed"])
    rig.approve(climb)
    assert rig.worker.wait(300) == -9
    control.pause(rig.home)
    rig.revive()

    kill_at_each(rig, [ALL["step 10, running"], ALL["verdict not committed"], AT_THE_END])

    opened = rig.wait(climb)
    assert (opened.code, opened.baseline.score, opened.baseline.replaced) == (Code.CLIMB_OPENED, 0.4, 3)


def test_room_for_the_closing_is_asked_for_before_the_nonce_and_before_the_sealed_set_is_spent(
    disk, tmp_path
):
    with Rig(disk, tmp_path / "log") as rig:
        rig.revive()
        lab = Lab(rig)
        climb = lab.plan(sealed=lab.sealed())
        with filled(disk, but=100 << 20):
            refused = lab.admit(climb)
        assert (refused.code, rig.is_spent(refused.nonce)) == (Code.NO_ROOM_FOR_COMPARISON, False)

        climb = lab.open(sealed=lab.sealed())
        assert lab.attempt(climb, solver(20)).accepted
        with filled(disk, but=100 << 20):
            request = rig.client.submit(climb, kind="close")
            await_problem(rig, "disk", "sealed set unspent")
            assert rig.client.state(request).admission is None
        found = rig.wait(request).confirmation
        assert (found.result, found.look) == ("CONFIRMED", 1)


def test_no_more_pairs_are_replaced_than_the_plan_has(rig):
    lab = Lab(rig)
    climb = lab.open(sealed=lab.sealed(runs=1))
    assert lab.attempt(climb, solver(20)).accepted
    control.pause(rig.home)
    request = rig.client.submit(climb, kind="close")

    kill_at_each(rig, [ALL["step 10, running"]] * 2)

    found = rig.wait(request).confirmation
    assert (found.result, found.replaced, "faults of the appliance" in found.reason) == (
        "NOT_CONFIRMED",
        1,
        True,
    )


def test_a_runs_scores_outwait_a_full_disk(rig):
    lab = Lab(rig)
    climb = lab.open(sealed=lab.sealed(runs=1))
    assert lab.attempt(climb, solver(20)).accepted
    rig.worker.order(fill_disk_at, "before worker.permits.climb.runs.write_atomic")

    found = rig.wait(rig.client.submit(climb, kind="close")).confirmation

    assert (found.result, found.replaced) == ("CONFIRMED", 0)


def begun(rig):
    return [path for path in rig.home.scoring.glob("run-*/run-candidate/stdout") if path.stat().st_size]


def close_and_hold_the_winner(rig, then="", runs=1):
    lab, before = Lab(rig), len(begun(rig))
    climb = lab.open(sealed=lab.sealed(runs=runs))
    held = "if data['marker']:" + (HELD + then).replace("\n", "\n    ")
    assert lab.attempt(climb, solver(20, held)).accepted
    request = rig.client.submit(climb, kind="close")
    eventually(lambda: len(begun(rig)) == before + 1, "the winner's sealed run")
    return lab, climb, request, before


def await_problem(rig, part, words):
    eventually(lambda: words in rig.heartbeat().problems.get(part, ""), f"a problem that says {words!r}")


def test_a_full_disk_before_or_during_a_sealed_run_neither_loses_nor_replaces_it(disk, tmp_path):
    with Rig(disk, tmp_path / "log") as rig:
        rig.revive()
        lab, climb, request, _ = close_and_hold_the_winner(rig, "print('x' * (4 << 20))", runs=5)

        with filled(disk, but=100 << 20):  # Enough for this run, and too little to begin another.
            with filled(disk, but=MIN_FREE_BYTES + (1 << 20)):
                rig.let_go()
                await_problem(rig, "disk", "waits to be stored")
            await_problem(rig, "disk", "the worker's storage failed")
            assert all(verdict for _, verdict in runs_of(lab, climb))
        eventually(lambda: rig.let_go() or rig.home.job(request).verdict.exists(), "the closing", 300)

        found = rig.wait(request).confirmation
        assert (found.result, found.replaced) == ("CONFIRMED", 0)
        assert [path.read_bytes()[-3:] for path in begun(rig)] == [b"xx\n"] * 5

        for cancelled in ("climb", "request"):
            _, climb, request, _ = close_and_hold_the_winner(rig, "print('x' * (4 << 20))")
            with filled(disk, but=MIN_FREE_BYTES + (1 << 20)):
                rig.let_go()
                await_problem(rig, "disk", f"{climb} waits to be stored")
                control.cancel(rig.home, climb if cancelled == "climb" else request)
                assert rig.wait(request).confirmation.result == "NOT_CONFIRMED"
        rig.audit()


def test_a_closing_waits_for_its_sealed_set_to_be_put_back(rig):
    lab, climb, request, _ = close_and_hold_the_winner(rig, runs=5)
    record = rig.home.datasets / lab.overview(climb).plan.sealed.dataset.name / "dataset.json"
    record.rename(aside := rig.folder / "aside")
    eventually(lambda: rig.let_go() or f"{climb} waits" in str(rig.heartbeat().problems), "the wait")

    aside.rename(record)
    eventually(lambda: rig.let_go() or rig.home.job(request).verdict.exists(), "the closing", 300)

    found = rig.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 0)


def test_a_run_is_replaced_if_its_worker_is_stopped_between_the_spend_and_the_launch(rig):
    lab = Lab(rig)
    climb = lab.open(sealed=lab.sealed(runs=1))
    assert lab.attempt(climb, solver(20)).accepted
    rig.worker.order(stop_while_publishing_a_run)
    request = rig.client.submit(climb, kind="close")

    assert rig.worker.wait(60) == 0
    rig.revive()

    found = rig.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 1)


def test_the_queue_is_not_read_during_a_timed_run(rig, tmp_path):
    lab, before = Lab(rig), len(begun(rig))
    timed = {"gauges": {"a": {}, "wall_seconds": {"floor": 100, "target": 0}}}
    climb = lab.open(sealed=lab.sealed(runs=5, confirm_gauges=["wall_seconds"]), **timed)
    assert lab.attempt(climb, solver(20, "if data['marker']:" + HELD.replace("\n", "\n    "))).accepted
    request = rig.client.submit(climb, kind="close")
    eventually(lambda: len(begun(rig)) > before, "the winner's sealed run")
    rig.worker.order(write_at, "before worker.intake.queue.read_request", read := tmp_path / "read", b"")

    # A cancellation is taken up meanwhile, so the worker has looked at the queue since the job came.
    waiting, cancelled = rig.submit(), rig.submit()
    assert rig.client.cancel(cancelled).code is Code.JOB_CANCELLED
    assert not read.exists()
    remove(rig.home.queue / cancelled)

    control.cancel(rig.home, climb)
    assert rig.wait(request).confirmation.result == "NOT_CONFIRMED"
    rig.approve(waiting)
    assert rig.wait(waiting).ok and read.exists()


def test_a_run_is_replaced_if_the_engine_restarts_behind_a_socket_that_never_refuses(rig):
    _, _, request, before = close_and_hold_the_winner(rig)

    rig.proxy.restart()
    eventually(lambda: len(begun(rig)) == before + 2, "its replacement")
    rig.let_go()

    found = rig.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 1)


def test_a_run_lost_with_the_engine_is_replaced_and_a_restore_ends_what_was_under_way(rig, tmp_path):
    lab, climb, request, before = close_and_hold_the_winner(rig)
    back_up(rig.home, tmp_path / "backup")

    rig.proxy.cut()
    eventually(lambda: lost_runs(lab, climb), "the run to be lost")
    rig.proxy.mend()
    eventually(lambda: len(begun(rig)) == before + 2, "its replacement")
    rig.let_go()

    found = rig.wait(request).confirmation
    assert (found.result, found.replaced) == ("CONFIRMED", 1)
    restore(restored := Home(tmp_path / "restored"), tmp_path / "backup")
    ended = ClosingVerdict.read(restored.job(request).verdict.read_bytes()).confirmation
    assert (ended.result, ended.reason) == ("NOT_CONFIRMED", "a restore ended it")
    assert verify(restored.root).unsettled == 0
