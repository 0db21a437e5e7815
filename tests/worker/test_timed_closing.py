"""A timed closing that waits for a long job: what goes ahead of it, and what it shows meanwhile."""

import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from appliance.admin import control
from appliance.client.local.closings import _count_pairs
from appliance.core.codes import Code
from appliance.core.verdict import Admission
from tests.breaker.grants import Grant
from tests.climb.climber import Climber, solver
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, eventually, make_key
from tests.survival.faulty import HELD, FaultyAppliance

pytestmark = pytest.mark.engine

LIMIT = 3600
SHORT = {"max_wall_seconds": 60}
ENDED, LOST = Code.COMPARISON_RUN_ENDED, Code.EXECUTION_INDETERMINATE


@pytest.fixture(scope="module")
def _faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("timed"), slots=3) as made:
        made.add_route("python-for-long", memory_bytes=256 << 20, wall_seconds=LIMIT)
        made.audience = made.client.identity().audience
        made.revive()
        yield made
        assert not made.misrecorded()


@pytest.fixture
def faulty(_faulty):
    yield _faulty
    control.resume(_faulty.home)
    _faulty.let_go()
    eventually(lambda: not _faulty.heartbeat().busy_slots, "the slots to be free")


def open_long(climber, seconds, **fields):
    routes = dict.fromkeys(("candidate_route", "scorer_route"), "python-for-long")
    return climber.open({"max_wall_seconds": seconds}, **routes, **fields)


def approve_long(faulty, seconds, code="print('ran')"):
    faulty.approve(job_id := faulty.submit(code, route="python-for-long"), max_wall_seconds=seconds)
    return job_id


def begin_long(faulty):
    faulty.await_start(job_id := approve_long(faulty, LIMIT, HELD))
    return job_id


def timed_with_a_winner(climber):
    baseline = str(climber.folder(solver(20, "time.sleep(0.3)")))
    climb = climber.open(
        gauges={"wall_seconds": {"floor": 100, "target": 0}},
        sealed=climber.sealed(baseline=baseline, confirm_gauges=["wall_seconds"], runs=5),
    )
    # On a busy machine the first may be no quicker than the baseline.
    assert any(climber.attempt(climb, solver(20, f"# {number}")).accepted for number in range(10))
    return climb


def untimed_with_a_winner(climber, seconds):
    climb = open_long(climber, seconds, sealed=climber.sealed(runs=5))
    assert climber.attempt(climb, solver(20)).accepted
    return climb


def closing_of(client, climb):
    return next((each for each in client.status().closings if each.climb_id == climb), None)


def await_waiting(client, climb):
    return eventually(lambda: (found := closing_of(client, climb)) and found.is_waiting and found, "a wait")


def admissions(faulty):
    return [each for each in faulty.records() if isinstance(each, Admission)]


@contextmanager
def closing_command(faulty, climb, *options, stderr=subprocess.PIPE, env=None):
    command = [*COMMAND, "climb", "close", climb, "--json", *options]
    with subprocess.Popen(
        command, env=faulty.environment(env), stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def forged_receipts(faulty):
    """Without a break, receipts with a short limit and a stranger's signature."""
    forged = faulty.sign(faulty.fields(faulty.submit(), **SHORT), make_key(faulty.folder / "stranger"))
    done = threading.Event()

    def flood():
        while not done.wait(0.01):
            if len(os.listdir(faulty.home.inbox)) < 30:
                faulty.drop(forged)

    (thread := threading.Thread(target=flood)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_only_what_must_end_sooner_goes_ahead_and_the_closing_then_runs_alone(faulty):
    climber = Climber(faulty)
    timed, cancelled = timed_with_a_winner(climber), open_long(climber, LIMIT)
    # Each would fit if only one sandbox of an attempt, or one run of a pair, were counted.
    long_climb, long_pairs = open_long(climber, 2000), untimed_with_a_winner(climber, 1000)
    blocker = begin_long(faulty)
    closing = faulty.client.submit(timed, kind="close")
    assert [each.id for each in await_waiting(faulty.client, timed).waits_for] == [blocker]

    late = [approve_long(faulty, LIMIT), *(climber.send(long_climb, solver(right)) for right in (10, 11))]
    long_closing, never = faulty.client.submit(long_pairs, kind="close"), climber.send(cancelled, solver(20))

    assert faulty.wait(approve_long(faulty, 3000)).code is Code.EXECUTION_COMPLETED
    assert faulty.wait(Grant(faulty).open().job().id).code is Code.EXECUTION_COMPLETED
    assert len(climber.close(untimed_with_a_winner(climber, 60)).confirmation.pairs) == 5
    # What is refused runs nothing, however long its limit.
    expired = faulty.fields(faulty.submit(route="python-for-long"), expires_at="2020-01-01T00:00:00Z")
    assert (
        faulty.present(faulty.sign(expired | {"issued_at": "2019-12-31T23:59:00Z"})).code
        is Code.RECEIPT_EXPIRED
    )
    control.cancel(faulty.home, cancelled)
    assert faulty.wait(never).code is Code.CLIMB_CLOSED
    assert [faulty.client.state(each).phase for each in (blocker, *late)] == ["running", *["queued"] * 3]
    assert (
        closing_of(faulty.client, long_pairs).pairs_done == closing_of(faulty.client, timed).pairs_done == 0
    )

    with forged_receipts(faulty):
        faulty.let_go()
        eventually(lambda: admissions(faulty)[-1].climb_id == timed, "the timed runs to begin")
    late.append(approve_long(faulty, 10))
    closed = faulty.wait(closing)

    assert all(faulty.wait(each).ok for each in (*late, long_closing))
    first = next(each for each in admissions(faulty) if each.log_index > faulty.wait(blocker).log_index)
    during = [each for each in admissions(faulty) if first.log_index <= each.log_index < closed.log_index]
    assert [each.run_for for each in during] == [closing] * 10
    assert [faulty.wait(each).attempt for each in late[1:3]] == [0, 1]
    assert faulty.client.status().closings == []


def test_the_wait_is_shown_and_an_agent_learns_no_other_id_from_it(faulty):
    timed, blocker = timed_with_a_winner(Climber(faulty)), begin_long(faulty)
    with Gateway(faulty.home) as gateway:
        gateway.token("agent", "outsider", routes=["python-for-long"])
        token = {"APPLIANCE_TOKEN": gateway.token("operator"), "APPLIANCE_HOME": ""}
        with closing_command(faulty, timed, "--url", gateway.url, env=token) as command:
            waiting = await_waiting(gateway.client(), timed)

            assert (waiting.pairs_done, waiting.pairs_planned, waiting.is_timed) == (0, 5, True)
            assert any(blocker in line for line in command.stderr)
            shown = json.loads(faulty.cli("status", "--json").stdout)
            assert shown["closings"] == [waiting.model_dump(mode="json")] and shown["problems"] == []
            assert shown["workers"][0]["awaited"] == [{"id": blocker, "until": waiting.waits_for[0].until}]
            (row,) = (line for line in faulty.cli("status").stdout.splitlines() if line.startswith("Closing"))
            page = gateway.http().get(gateway.url).text.partition('id="closings"')[2].partition("</table>")[0]
            assert all(timed in text and blocker in text and "0 of 5" in text for text in (row, page))

            follower = closing_of(gateway.client("agent", "follower"), timed)
            assert (follower.is_waiting, follower.waits_for) == (True, [])
            for name, hidden in (("follower", [blocker]), ("outsider", [blocker, timed])):
                seen = gateway.http("agent", name).get("/status").raise_for_status().text
                assert not any(each in seen for each in hidden)

            faulty.let_go()
            assert json.loads(command.communicate(timeout=120)[0])["climb_id"] == timed


def test_on_a_terminal_climb_close_names_a_problem_once_and_then_draws_a_bar(faulty):
    climber = Climber(faulty)
    climb = climber.open(sealed=climber.sealed(runs=5))
    assert climber.attempt(climb, solver(20, "time.sleep(0.5)")).accepted
    control.drain(faulty.home)
    (problem,) = eventually(lambda: faulty.client.status().problems)
    (terminal, theirs), shown = os.openpty(), b""

    with (
        closing_command(faulty, climb, stderr=theirs, env={"TERM": "xterm"}) as command,
        open(terminal, "rb", 0) as screen,
    ):
        os.close(theirs)
        while b"is queued" not in shown.partition(problem.encode())[2]:
            shown += screen.read(4096)
        control.resume(faulty.home)
        with suppress(OSError):  # The command has ended.
            while chunk := screen.read(4096):
                shown += chunk
        assert len(json.loads(command.stdout.read())["confirmation"]["pairs"]) == 5

    assert shown.count(problem.encode()) == 1 and re.search("━[^\r]* [1-4] of 5", shown.decode())


@pytest.mark.parametrize(
    ("runs", "pairs"),
    [([], 0), ([ENDED] * 5, 2), ([ENDED, LOST, ENDED], 0), ([ENDED, ENDED, LOST, ENDED, ENDED], 2)],
)
def test_a_pair_with_a_lost_run_is_not_counted(runs, pairs):
    assert _count_pairs(runs) == pairs
