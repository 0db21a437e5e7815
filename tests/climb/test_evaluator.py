"""`Evaluator` on a real appliance, through its home and through a real gateway."""

import multiprocessing
import pickle
import socket
import socketserver
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from appliance.admin import control
from appliance.client import ApplianceError, Code, NotFound, Refusal, TimedOut
from appliance.client.http import connection
from appliance.core.codes import Unavailable
from appliance.evaluators import Evaluator, SearchStopped, delivery
from tests.climb.climber import MARKERS, answering, solver
from tests.support.gateway import Gateway
from tests.support.home import eventually

pytestmark = pytest.mark.engine

CHATTY_SCORER = """
import json
gauges = json.load(open("/answers/answers.json"))
print(json.dumps({"gauges": gauges, "message": f"seen {len(gauges)}"}))
"""


@pytest.fixture(autouse=True)
def _home_from_the_environment(shared, monkeypatch):
    monkeypatch.setenv("APPLIANCE_HOME", str(shared.home.root))


@pytest.fixture(scope="module")
def gateway(shared):
    with Gateway(shared.home) as made:
        yield made


def remote(gateway, climb, **options):
    return Evaluator(climb, **{"url": gateway.url, "token": gateway.token("agent")} | options)


def test_a_text_a_file_a_folder_and_a_mapping_make_the_same_candidate(climber):
    template = climber.folder(
        {"main.py": solver("RIGHT", "from lib.knob import RIGHT"), "lib/knob.py": "old"}
    )
    evaluator = Evaluator(climber.open(), template, "lib/knob.py")
    text = "RIGHT = 10  # größe\r\n"
    first = evaluator(text, note="<b>ten</b>")
    assert (first.score, first.accepted, first.failure, first.feedback()) == (0.5, True, None, {})
    assert climber.client.job(first.job_id).text == "<b>ten</b>"
    folder = climber.folder({"lib/knob.py": text})
    for same in text.encode(), folder / "lib/knob.py", folder, {"lib/knob.py": text}:
        again = evaluator(same)
        assert (again.repeat_of, again.score, again.gauges) == (first.job_id, 0.5, first.gauges)
    assert (template / "lib/knob.py").read_text() == "old"


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (__file__, "a str is taken as source text; pass a Path"),
        (Path("/no/such.py"), "No such file"),
        ({"../main.py": ""}, "a path must be relative"),
        ({"main.py": 3}, "should be str or bytes, not int"),
        ({"a": "", "a/b": ""}, "'a/b'"),
        ({}, "has no files"),
        (None, "not NoneType"),
    ],
    ids=range(7),
)
def test_what_is_no_candidate_is_named_and_never_queued(climber, candidate, cause):
    evaluator = Evaluator(climber.plan())
    before = climber.queued()
    with pytest.raises(ApplianceError, match=cause):
        evaluator(candidate)
    assert climber.queued() <= before


def test_a_wrong_climb_or_template_is_named_at_once(climber):
    with pytest.raises(NotFound, match="there is no climb nowhere"):
        Evaluator("nowhere")
    with pytest.raises(ApplianceError, match="no-such-template"):
        Evaluator(climber.plan(), "/no-such-template")


def test_a_crash_an_abstention_and_a_broken_guard_are_failures_with_their_words(climber):
    evaluator = Evaluator(climber.open(scorer=CHATTY_SCORER, feedback=True))
    noisy = "import sys; print('x' * 20000, file=sys.stderr); 1 / 0"
    for crash in evaluator(noisy), evaluator(noisy):
        assert crash.failure.startswith("EXECUTION_FAILED: ") and crash.score is None
        assert crash.stderr.endswith("ZeroDivisionError: division by zero\n") and len(crash.stderr) == 8192
    abstention = evaluator(answering({"spy": 1}))
    assert abstention.feedback() == {
        "failure": "ABSTAIN: missing or not a finite number: a",
        "message": "seen 1",
    }
    for guarded in (evaluator(answering({"a": 1, "spy": -1})) for _ in range(2)):
        assert (guarded.score, guarded.message) == (1, "seen 2")
        assert guarded.failure == "FALSE: past the guard's limit: spy"
    zero = evaluator(answering({"a": 0, "spy": 1}))
    assert (zero.score, zero.failure) == (0, None)


def test_a_failing_scorer_fails_the_attempt_tells_nothing_and_then_stops_the_search(climber):
    evaluator = Evaluator(climber.open(max_scorer_failures=1))
    failed = evaluator(answering("'crash'"))
    assert failed.failure.startswith("SCORER_FAILED: ")
    assert not any(marker in failed.model_dump_json() for marker in MARKERS)
    with pytest.raises(Refusal, match=r"^CLIMB_SUSPENDED: "):
        evaluator(solver(10))


def test_an_unsigned_plan_is_waited_for_and_a_rejected_one_is_an_error(climber, caplog):
    climb = climber.plan()
    with pytest.raises(TimedOut, match=f"waits for a person to run `appliance approve {climb}`"):
        Evaluator(climb, timeout=0)(solver(10))
    caplog.clear()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Evaluator(climb, timeout=120), solver(12))
        eventually(lambda: f"appliance approve {climb}" in caplog.text)
        climber.admit(climb)
        assert waiting.result().attempt == 0

    climber.client.reject(unwanted := climber.plan(), "not tonight")
    with pytest.raises(Refusal, match=f"JOB_REJECTED: the climb {unwanted} did not open: not tonight"):
        Evaluator(unwanted, timeout=120)(solver(10))


def test_a_search_that_waits_for_a_plan_stops_when_the_plan_is_rejected(climber, gateway, caplog):
    climber.client = gateway.client("agent")
    evaluator = remote(gateway, climb := climber.plan(), timeout=120)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(evaluator.for_gepa, solver(10))
        eventually(lambda: f"appliance approve {climb}" in caplog.text)
        climber.appliance.client.reject(climb, "not tonight")
    assert (type(waiting.exception()), waiting.exception().code) == (SearchStopped, Code.JOB_REJECTED)


def test_after_a_timeout_in_a_pause_the_same_candidate_gets_its_result(climber):
    climb = climber.open()
    control.pause(climber.home)
    try:
        eventually(lambda: climber.appliance.heartbeat().phase == "paused")
        with pytest.raises(TimedOut, match=r"timeout of 0\.1 seconds: .* the appliance is paused"):
            Evaluator(climb, timeout=0.1)(solver(10))
    finally:
        control.resume(climber.home)
    again = Evaluator(climb)(solver(10))
    assert (again.code, again.score, again.attempts_left) == (Code.CANDIDATE_ALREADY_TRIED, 0.5, 19)


def test_threads_that_send_the_same_sources_at_once_spend_one_attempt_on_each(climber, gateway):
    evaluator = remote(gateway, climb := climber.open())
    rights = [10, 10, 10, 12, 12, 12]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(evaluator, map(solver, rights)))
    assert [each.score for each in found] == [right / 20 for right in rights]
    assert {each.repeat_of or each.job_id for each in found} == {
        each.job_id for each in climber.overview(climb).attempts
    }
    assert sum(each.attempt is not None for each in found) == 2


_inherited = []


def call_inherited(source):
    return _inherited[0](source)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_other_processes_get_records_and_refusals(climber, gateway, monkeypatch, method):
    monkeypatch.setenv("APPLIANCE_URL", gateway.url)
    monkeypatch.setenv("APPLIANCE_TOKEN", gateway.token("agent"))
    evaluator = Evaluator(climber.open(attempts=2))
    assert evaluator(solver(10)).submitter == "agent"
    assert gateway.token("agent").encode() not in pickle.dumps(evaluator)
    # A forked child is left to use the object itself, whose connection is open.
    _inherited[:] = [evaluator]
    call = call_inherited if method == "fork" else evaluator
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert [each.score for each in pool.map(call, [solver(10), solver(12)])] == [0.5, 0.6]
        with pytest.raises(Refusal, match="all 2 attempts are spent") as refused:
            pool.submit(call, solver(14)).result()
    assert refused.value.code is Code.CLIMB_BUDGET_SPENT
    assert evaluator(solver(12)).score == 0.6


def test_a_gateway_that_is_killed_during_a_wait_and_a_submit_costs_nothing(
    climber, gateway, monkeypatch, caplog
):
    # The warning must not wait for the client to run out of patience.
    monkeypatch.setattr(connection, "_RESTART_PATIENCE_SECONDS", 200)
    evaluator = remote(gateway, climb := climber.open(), timeout=300)
    before = set(climber.home.queue.iterdir())
    control.pause(climber.home)
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(evaluator, solver(10))
            eventually(lambda: set(climber.home.queue.glob("candidate-*")) - before)
            gateway.process.kill()
            gateway.process.wait()
            sending = pool.submit(evaluator, solver(12))
            eventually(lambda: caplog.text.count("trying again") == 2)
        finally:
            control.resume(climber.home)
            gateway.stop()
            gateway.start()
        assert [(each.result().attempt, each.result().score) for each in (waiting, sending)] == [
            (0, 0.5),
            (1, 0.6),
        ]
    assert climber.overview(climb).refused == []


@contextmanager
def losing_a_reply(port, instead):
    """A proxy's URL, and what it has lost. The reply to the first upload is replaced by `instead`."""
    lost = []

    def relay(near, *_):
        with socket.create_connection(("127.0.0.1", port)) as far:

            def forward():
                with suppress(OSError):
                    while data := near.recv(1 << 16):
                        far.sendall(data)
                    far.shutdown(socket.SHUT_RDWR)

            threading.Thread(target=forward, daemon=True).start()
            while data := far.recv(1 << 16):
                if data.startswith(b"HTTP/1.1 201") and not lost:
                    lost.append(data)
                    near.sendall(instead)
                    break
                near.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", lost
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "instead", [b"", b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"], ids=["cut", "502"]
)
def test_an_upload_whose_reply_is_lost_is_one_attempt(climber, gateway, instead):
    climb = climber.open()
    with losing_a_reply(gateway.port, instead) as (url, lost):
        found = remote(gateway, climb, url=url, timeout=120)(solver(10))
    assert (len(lost), found.attempt, found.score, climber.overview(climb).refused) == (1, 0, 0.5, [])


def test_a_rate_limit_is_outwaited_for_longer_than_the_client_would_but_not_for_ever(
    climber, gateway, monkeypatch, caplog
):
    monkeypatch.setattr(connection, "_RATE_LIMIT_PATIENCE_SECONDS", 0)
    evaluator = remote(gateway, climber.open(), token=gateway.token("agent", "hasty"), timeout=120)
    with ThreadPoolExecutor() as pool:
        gateway.configure(limits={"uploads_per_minute": 1})
        try:
            # It takes the minute's one upload, and no time.
            gateway.client("agent", "hasty").submit("python")
            with monkeypatch.context() as patch, pytest.raises(Unavailable, match="uploads_per_minute"):
                patch.setattr(delivery, "OUTAGE_SECONDS", 0)
                evaluator(solver(10))
            caplog.clear()
            waiting = pool.submit(evaluator, solver(10))
            eventually(lambda: "uploads_per_minute" in caplog.text)
        finally:
            gateway.configure()
        assert waiting.result().attempt == 0
