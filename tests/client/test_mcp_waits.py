"""No MCP call outlasts a client's patience, and none loses its job or runs it twice."""

import json
import signal
import subprocess
import threading
from contextlib import contextmanager

import pytest
from mcp import MCPError

from tests.client.agent import fields_of, serving
from tests.climb.climber import Climber, solver
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, IMAGE, PYTHON, eventually
from tests.support.reverse_proxy import reverse_proxy

pytestmark = pytest.mark.engine

IMPATIENT = "from appliance.mcp import calls; calls.WAIT_SECONDS, calls.REPLY_SECONDS = 3, 5"


@pytest.fixture(scope="module")
def gateway(shared):
    shared.cli("route", "add", "night", "--image", IMAGE, "--allow-grants", "--", *PYTHON)
    with Gateway(shared.home) as made:
        yield made


@pytest.fixture(scope="module")
def agent(gateway, tmp_path_factory):
    env = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("agent")}
    with serving(tmp_path_factory.mktemp("project"), env) as made:
        yield made


@contextmanager
def behind_proxy(gateway, root, on_request, prelude=""):
    with reverse_proxy(gateway.url, on_request=on_request) as url:
        env = {"APPLIANCE_URL": url, "APPLIANCE_TOKEN": gateway.token("agent")}
        with serving(root, env, prelude=prelude) as made:
            yield made


def job(text, route="python", **more):
    return {"route": route, "files": {"main.py": "print(input())"}, "text": text, **more}


def queued_with(shared, text):
    return [request.id for request in shared.client.pending() if request.text == text]


@pytest.mark.lengthy
def test_every_wait_ends_before_the_client_gives_up_and_names_its_id_all_along(agent, shared):
    unsigned = agent.call("plan_climb", **plan_as_text(shared))["id"]
    grant = agent.call("request_grant", route="night", jobs=1)["id"]
    queued = agent.call("submit_job", **job("queued"))["id"]
    climb = agent.call("plan_climb", **plan_as_text(shared))["id"]
    shared.approve(climb)
    assert shared.wait(climb).ok
    waits = [
        ("run_job", job("never signed")),
        ("try_candidate", {"climb_id": unsigned, "files": {"main.py": "pass"}}),
        ("close_climb", {"climb_id": climb}),
        ("wait_for_job", {"id": grant}),
        ("wait_for_release", {"id": queued}),
        ("cancel", {"id": queued}),
    ]
    shared.stop()
    try:
        heard = [[] for _ in waits]
        calls = [
            agent.start(tool, arguments | {"seconds": 600}, heard=messages)
            for (tool, arguments), messages in zip(waits, heard, strict=True)
        ]
        for call, messages in zip(calls, heard, strict=True):
            reply = fields_of(call.result())
            assert not reply.get("verdict") and not reply.get("code") and "reply_id" not in reply
            assert f"id={reply['id']!r}" in reply["next"] and reply["id"] in messages[-1]
    finally:
        shared.start()


def plan_as_text(shared):
    path = Climber(shared).plan_file()
    return {
        "plan": path.read_text(),
        "files": {"scorer/main.py": (path.parent / "scorer/main.py").read_text()},
    }


def test_the_retry_of_a_call_that_timed_out_gets_the_same_job_even_if_that_has_ended(agent, shared):
    with pytest.raises(MCPError):
        agent.start("run_job", job("once"), patience=2).result()
    (job_id,) = eventually(lambda: queued_with(shared, "once"))
    assert agent.call("run_job", **job("once"), seconds=0)["id"] == job_id
    assert agent.call("run_job", **job("once", files={"main.py": "pass"}), seconds=0)["id"] != job_id
    shared.approve(job_id)
    shared.wait(job_id)
    ended = agent.call("run_job", **job("once"))
    assert (ended["id"], ended["stdout"]) == (job_id, "once\n")
    again = agent.call("run_job", **job("once"), seconds=0)
    assert again["id"] != job_id and again["verdict"] is None


def test_the_retry_of_a_candidate_is_the_same_attempt(agent, shared):
    climb = agent.call("plan_climb", **plan_as_text(shared))["id"]
    candidate = {"climb_id": climb, "files": {"main.py": solver(10)}}
    first, second = (agent.call("try_candidate", **candidate, seconds=0)["id"] for _ in range(2))
    shared.approve(climb)
    tried = agent.finish("try_candidate", **candidate)
    assert first == second == tried["id"] and tried["verdict"]["accepted"]
    assert [attempt["job_id"] for attempt in agent.call("show_climb", climb_id=climb)["attempts"]] == [first]


def test_a_job_that_waits_for_a_person_is_not_joined_once_a_grant_can_run_it(agent, shared):
    waiting = agent.call("run_job", **job("granted", "night"), seconds=0)["id"]
    shared.approve(grant := agent.call("request_grant", route="night", jobs=1)["id"])
    assert shared.wait(grant).ok
    granted = agent.call("run_job", **job("granted", "night"), seconds=0)
    assert granted["id"] != waiting and granted["grant"] == grant


def test_an_upload_that_outlasts_the_call_goes_on_and_is_one_job(gateway, shared, tmp_path):
    may_pass = threading.Event()

    def hold_uploads(verb, _):
        if verb == "POST":
            may_pass.wait(120)

    with behind_proxy(gateway, tmp_path, hold_uploads, IMPATIENT) as agent:
        first, retry = (agent.call("run_job", **job("slow")) for _ in range(2))
        assert first["id"] and (first["phase"], first["verdict"], retry["id"]) == (
            "working",
            None,
            first["id"],
        )
        assert agent.call("wait_for_job", id=first["id"], seconds=0)["phase"] == "working"
        assert agent.call("read_reply", reply_id=first["reply_id"])["phase"] == "working"
        may_pass.set()
        for reply in (first, retry):
            eventually(lambda: agent.call("read_reply", reply_id=reply["reply_id"])["phase"] == "queued")  # noqa: B023
    assert queued_with(shared, "slow") == [first["id"]]


def test_a_failure_after_the_job_was_queued_gives_its_id(gateway, shared, tmp_path):
    with behind_proxy(gateway, tmp_path, lambda _, path: 500 if "/state" in path else None) as agent:
        fault = agent.fault("run_job", **job("lost"))
    assert queued_with(shared, "lost")[0] in fault


NOTING_ENDS = """
import pathlib
from appliance.mcp import guard
serve = guard._serve
def noting(call, work):
    serve(call, work)
    pathlib.Path("ended").write_text(repr(call.outcome.result()))
guard._serve = noting
"""


@pytest.mark.parametrize("tool", ["wait_for_job", "wait_for_release"])
def test_a_call_that_the_client_cancels_stops_waiting(shared, tmp_path, tool):
    with serving(tmp_path, {"APPLIANCE_HOME": str(shared.home.root)}, prelude=NOTING_ENDS) as agent:
        call = agent.start(tool, {"id": shared.submit(), "seconds": 600}, heard=(heard := []))
        eventually(lambda: heard)
        call.cancel()
        ended = tmp_path / "ended"
        assert eventually(lambda: ended.exists() and ended.read_text()).startswith("Cancelled(")


@pytest.mark.parametrize("number", [signal.SIGTERM, None])
def test_the_server_ends_on_a_signal_or_at_the_end_of_its_input(shared, tmp_path, number):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "mcp"], cwd=tmp_path, env=shared.environment(), text=True, **pipes
    ) as server:
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(number) if number else server.stdin.close()
        assert (server.wait(60), server.stderr.read()) == (128 + number if number else 0, "")


@pytest.mark.parametrize("place", ["home", "url"])
def test_an_agent_lists_its_own_jobs_in_every_phase_and_no_others(gateway, shared, tmp_path, place):
    name = f"lister-{place}"
    if place == "home":
        env = {"APPLIANCE_HOME": str(shared.home.root)}
    else:
        env = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("agent", name)}
    shared.run(submitter="another")
    shared.submit(submitter="another")
    with serving(tmp_path, env, ["mcp", "--submitter", name]) as agent:
        finished, running = (
            agent.call("submit_job", route="python", files={"main.py": code})["id"]
            for code in ("pass", "import time; time.sleep(600)")
        )
        shared.approve(finished)
        shared.wait(finished)
        shared.approve(running)
        eventually(lambda: shared.client.state(running).phase == "running")
        waiting = [shared.client.submit("python", submitter=name) for _ in range(210)]
        rows = agent.rows("jobs", "list_jobs")
        agent.call("cancel", id=running)
    assert sorted((row["id"], row["waits_for"]) for row in rows[:-2]) == [
        (id, "person") for id in sorted(waiting)
    ]
    assert [(row["id"], row["phase"], row["code"]) for row in rows[-2:]] == [
        (running, "running", None),
        (finished, "finished", "EXECUTION_COMPLETED"),
    ]
