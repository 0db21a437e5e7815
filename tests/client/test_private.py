"""`run`, `--from`, the MCP tools and the evaluators, for an agent whose results are held."""

import signal
import subprocess
from contextlib import contextmanager

import pytest

from appliance.client import ApplianceError, NotFound, SubmitWarning
from appliance.evaluators import Evaluator
from appliance.mcp import Tools
from tests.client.unserved import environment, run
from tests.climb.climber import Climber, solver
from tests.support.folders import contents
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, eventually, write_files
from tests.support.private import ANALYSIS, MARKER, TABLE, add_private_route, await_held, release_fields

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def gateway(shared):
    add_private_route(shared)
    with Gateway(shared.home) as made:
        yield made


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "project", {"main.py": ANALYSIS})


def release(shared, job_id, *paths):
    earlier = len(shared.client.state(job_id).releases)
    shared.drop(shared.sign(release_fields(shared.home, job_id, *paths)))
    eventually(lambda: len(shared.client.state(job_id).releases) > earlier)


def files_in(folder):
    return {path.as_posix(): data.decode() for path, data in contents(folder).items()}


@contextmanager
def held_run(shared, side, project, job_id):
    """A `run` that has said that its results wait, and its stderr's file. A queued job is approved."""
    log = project.parent / "stderr"
    command = [*COMMAND, "run", "private", "--id", job_id, "--input", "."]
    with log.open("w") as stderr:
        process = subprocess.Popen(
            command,
            cwd=project,
            env=environment(**side),
            stdout=subprocess.PIPE,
            stderr=stderr,
            # A test run that was started in the background passes on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        eventually(lambda: "a person" in log.read_text() or process.poll() is not None)
        if shared.client.state(job_id).phase == "queued":
            shared.approve(job_id)
        eventually(lambda: f"appliance release {job_id}" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        await_held(shared, job_id)
        yield process, log
    finally:
        process.kill()
        process.communicate()


def test_run_waits_for_the_release_delivers_it_and_later_adds_a_second(shared, side, project):
    with held_run(shared, side, project, "table") as (process, log):
        release(shared, "table", "output/table.csv")
        assert (process.wait(120), process.stdout.read()) == (0, b"") and MARKER not in log.read_text()
    assert files_in(project / "table") == {"output/table.csv": TABLE}

    release(shared, "table", "stdout")
    again = run("run", "private", "--id", "table", "--input", ".", "--out", "table", cwd=project, **side)
    assert (again.returncode, again.stdout) == (0, b"counted 1\n"), again.stderr
    assert files_in(project / "table") == {"output/table.csv": TABLE, "stdout": "counted 1\n"}

    release(shared, "table", "outcome.json")
    (project / "table/stdout").write_text("mine")
    assert run("fetch", "table", cwd=project, **side).returncode == 1
    assert files_in(project / "table") == {"output/table.csv": TABLE, "stdout": "mine"}


def test_run_can_be_left_and_taken_up_again_and_fails_with_the_reason_for_a_rejection(shared, side, project):
    with held_run(shared, side, project, "rows") as (process, log):
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130 and "--id rows" in log.read_text()
    late = run("run", "private", "--id", "rows", "--input", ".", "--timeout", 0, cwd=project, **side)
    assert late.returncode == 1 and "--id rows" in late.stderr
    with held_run(shared, side, project, "rows") as (process, log):
        shared.client.reject("rows", "it names a customer")
        assert (process.wait(120), process.stdout.read()) == (1, b"")
    assert "it names a customer" in log.read_text() and not (project / "rows").exists()


def test_the_tools_say_where_held_results_stand_and_give_only_what_is_released(shared, gateway, project):
    agent = gateway.client("agent")
    tools, job = Tools(agent, project.parent, ""), {"folder": "project", "id": "tools", "out": "out"}
    listed = tools.list_routes()
    assert {route["name"]: route["private"] for route in listed["routes"]} == {
        "private": True,
        "python": False,
    }
    assert "customers" in listed["private_datasets"]
    assert tools.run_job("private", **job, seconds=0)["verdict"] is None
    shared.approve("tools")
    await_held(shared, "tools")

    def standing(reply):
        paths = [file["path"] for file in reply["outputs"]]
        return (
            reply["results"],
            reply["waits_for"],
            reply["rejection"],
            reply["stdout"],
            reply["stderr"],
            paths,
        )

    for reply in (tools.run_job("private", **job, seconds=600), tools.wait_for_release("tools", 0.1)):
        assert standing(reply) == ("held", "person", None, None, None, [])
    with pytest.raises(NotFound, match="appliance release tools"):
        tools.read_result("tools")
    with pytest.raises(ApplianceError, match="appliance release tools"):
        tools.submit_job("python", from_jobs=["tools"])

    shared.client.reject("tools", "not yet")
    assert standing(tools.wait_for_release("tools", 120)) == ("rejected", None, "not yet", None, None, [])

    release(shared, "tools", "output/table.csv", "stdout")
    released = ("released", None, "not yet", "counted 1\n", None, ["output/table.csv"])
    assert standing(tools.run_job("private", **job)) == released
    assert files_in(project.parent / "out") == {"output/table.csv": TABLE, "stdout": "counted 1\n"}
    with pytest.warns(SubmitWarning, match="only the released"):
        later = agent.submit("python", input=project, from_jobs=["tools"])
    paths = [file.path for file in agent.job(later).files]
    assert paths == ["from/tools/output/table.csv", "from/tools/stdout", "main.py"]

    release(shared, "tools", "outcome.json")
    assert tools.fetch_results("tools", "out")["files"] == ["outcome.json"]


def test_a_search_on_a_private_climb_gets_scores_and_a_crash_without_its_words(shared, gateway, tmp_path):
    climber = Climber(shared)
    climb = climber.open(dataset=climber.add_dataset(public=False))
    evaluator = Evaluator(climb, url=gateway.url, token=gateway.token("agent"))
    assert evaluator(solver(10)).score == 0.5
    crash = "raise SystemExit(open('/data/items.json').read())"
    failed = evaluator(crash)
    assert failed.held and failed.failure and not failed.stderr

    tools = Tools(gateway.client("agent"), tmp_path, "")
    reply = tools.try_candidate(climb, {"main.py": solver(15)}, seconds=120)
    assert (reply["verdict"]["score"], reply["results"], reply["waits_for"]) == (0.75, "held", None)
    assert [attempt["score"] for attempt in tools.show_climb(climb)["attempts"]] == [0.5, None, 0.75]
    assert tools.fetch_results(climb, "winner")["files"] == ["main.py"]

    release(shared, failed.job_id, "stderr")
    assert '"items"' in evaluator(crash).stderr
