"""What a person or an agent is told of a refused plan, a closing under way, and a ZERO attempt."""

import json
import re
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.admin import control
from appliance.admin.datasets import add_dataset
from appliance.client import Refusal
from appliance.core.codes import Code
from appliance.experiment.plan.planfile import PlanFile
from appliance.experiment.render.report import read_report
from appliance.mcp.tools import Tools
from tests.climb.climber import solver
from tests.climb.starters import start
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, eventually

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def gateway(shared):
    with Gateway(shared.home) as made:
        yield made


@pytest.fixture(params=["home", "url"])
def agent(request, climber, gateway):
    """The climber, with an agent's client, tools and commands."""
    climber.env = {}
    if request.param == "url":
        climber.client = gateway.client("agent")
        climber.env = {
            "APPLIANCE_HOME": "",
            "APPLIANCE_URL": gateway.url,
            "APPLIANCE_TOKEN": gateway.token("agent"),
        }
    climber.tools = Tools(climber.client, climber.appliance.folder, "agent")
    climber.climb = lambda *words: climber.appliance.cli(
        "climb", *words, env=climber.env, check=False, timeout=120
    )
    return climber


def plan_with_a_stale_set(climber):
    items = climber.fresh_items()
    sealed = climber.sealed(dataset=climber.add_dataset(sealed=True, items=items))
    return climber.plan(dataset=climber.add_dataset(items=items), sealed=sealed)


def test_nothing_waits_for_a_plan_that_no_signature_can_open(agent):
    climb, code, folder = plan_with_a_stale_set(agent), Code.SEALED_SET_NOT_NEW, agent.folder(solver(9))
    early = agent.climb("try", climb, folder).stdout.strip()
    waiting = agent.tools.wait_for_job(early, 0)
    assert agent.client.state(early).waits_for_plan == waiting["waits_for_plan"] == climb
    assert f"approve {climb}" in waiting["next"]

    assert agent.admit(climb).code is code
    assert f"reject {climb} " in agent.tools.wait_for_job(climb)["next"]
    before = agent.queued()
    for words in ("try", climb, folder, "--wait"), ("close", climb):
        done = agent.climb(*words)
        assert (done.returncode, done.stdout, done.stderr.split()[1]) == (1, "", f"{code}:")
    for call in (
        lambda: agent.client.wait(early, 60),
        lambda: agent.tools.try_candidate(climb, {"main.py": ""}),
        lambda: agent.tools.close_climb(climb),
    ):
        with pytest.raises(Refusal) as raised:
            call()
        assert raised.value.code is code
    assert agent.queued() <= before
    shown = agent.tools.show_climb(climb)
    (row,) = (each for each in json.loads(agent.climb("list", "--json").stdout) if each["id"] == climb)
    assert (shown["status"], shown["answer"]["result"]) == ("pending", code)
    assert code in row["answer"] and row["answer"] == shown["answer"]["headline"]


@pytest.mark.parametrize("code", [Code.JOB_REJECTED, Code.JOB_CANCELLED])
def test_whoever_waits_behind_a_plan_that_is_turned_down_is_told_so(agent, gateway, code):
    agent.env["APPLIANCE_TOKEN"] = gateway.token("operator")  # An agent cannot close an unsigned plan.
    climb, folder, appliance = agent.plan(), agent.folder(solver(9)), agent.appliance
    commands = [("try", climb, folder, "--wait", "--json"), ("close", climb, "--json")]
    before = agent.queued()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(agent.climb, *words) for words in commands]
        eventually(lambda: len({name for name in agent.queued() - before if name[0] != "."}) == 2)
        appliance.cli(
            *(["reject", climb, "--reason", "no"] if code is Code.JOB_REJECTED else ["cancel", climb])
        )
    for done in [each.result() for each in waiting] + [agent.climb(*words) for words in commands]:
        assert (done.returncode, json.loads(done.stdout)["code"]) == (1, code)
    scored = agent.climb("try", climb, folder, "--wait", "--score")
    assert (scored.returncode, scored.stdout) == (1, "") and f"error: {code}: " in scored.stderr
    assert agent.queued() <= before


def test_no_candidate_is_queued_for_an_unsigned_plan_of_an_old_version(climber):
    with pytest.raises(Refusal) as raised:
        Tools(climber.client, climber.appliance.folder, "").try_candidate(
            climber.plan(version=2), {"main.py": ""}
        )
    assert raised.value.code is Code.SCHEMA_VERSION_NOT_ACCEPTED


def test_a_candidate_outwaits_a_refusal_that_another_signature_mends(agent):
    climb = agent.plan()
    assert agent.admit(climb, audience="another").code is (code := Code.RECEIPT_FOR_ANOTHER_APPLIANCE)
    waiting = agent.tools.try_candidate(climb, {"main.py": solver(9)}, seconds=0)
    assert (waiting["waits_for_plan"], waiting["plan_refusal"]) == (climb, code)
    agent.appliance.approve(climb)
    assert agent.client.wait(waiting["id"], 120).accepted


def test_start_says_how_to_replace_a_stale_set_and_to_drop_the_refused_plan(climber, starter):
    shutil.copytree(
        starter / "sealed", copy := climber.folder({"inputs/more.txt": "more"}), dirs_exist_ok=True
    )
    add_dataset(climber.home, "was-open", copy, sealed=False, public=True)
    climber.admit(climber.plan(dataset="was-open"))
    name = PlanFile.load(starter / "plan.toml").sealed.dataset
    said = start(climber.appliance, starter, check=False).stderr.rpartition("error: ")[2]
    assert said.startswith(Code.SEALED_SET_NOT_NEW) and f'with dataset = "{name}-2"' in said
    assert starter.name in [each.id for each in climber.client.pending()]
    climber.appliance.cli(*shlex.split(re.search("`appliance (reject .*?)`", said)[1]))
    assert starter.name not in [each.id for each in climber.client.pending()]


def test_a_closing_is_shown_and_can_be_rejoined_after_an_interrupt(agent):
    # Each sealed run of the winner takes long enough for a drain to stop the closing before its last pair.
    climb, faulty = agent.open(sealed=agent.sealed(runs=5)), agent.appliance
    assert agent.attempt(climb, solver(20, "time.sleep(0.5 * bool(data['marker']))")).accepted
    command, options = [*COMMAND, "climb", "close", climb, "--json"], {"env": faulty.environment(agent.env)}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, **options) as first:
        try:
            eventually(lambda: agent.overview(climb).closing_id)
            control.drain(faulty.home)
            first.stderr.readline()
            first.send_signal(signal.SIGINT)
            assert f"`appliance climb close {climb}`" in first.communicate(timeout=60)[1]

            shown = json.loads(agent.climb("show", climb, "--json").stdout)
            (row,) = (each for each in agent.tools.list_climbs()["climbs"] if each["id"] == climb)
            assert (shown["status"], row["state"]) == ("open", "open")
            assert shown["closing_progress"]["pairs_planned"] == row["closing_progress"]["pairs_planned"] == 5
            assert f"Climb {climb}, closing" in read_report(agent.client, climb)
            assert agent.tools.close_climb(climb, 0)["id"] == shown["closing_id"]
            assert agent.climb("close", climb, "--no-wait").stdout.strip() == shown["closing_id"]
            second = subprocess.Popen(command, **options)
            second.stderr.readline()
        finally:
            first.kill()
            control.resume(faulty.home)
    closing = json.loads(second.communicate(timeout=120)[0])
    assert (second.returncode, closing["job_id"]) == (0, shown["closing_id"])
    assert (agent.overview(climb).closing_id, agent.overview(climb).closing_progress) == (None, None)
    late = agent.climb("close", climb, "--json")
    assert (late.returncode, json.loads(late.stdout)["code"]) == (1, Code.CLIMB_CLOSED)
    assert f"`appliance climb show {climb}`" in late.stderr


def test_a_close_behind_another_that_is_still_queued_gets_its_answer(climber):
    climb = climber.plan()
    first = climber.client.submit(climb, kind="close")
    command, env = [*COMMAND, "climb", "close", climb, "--json"], climber.appliance.environment()
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as second:
        waits = second.stderr.readline()
        climber.admit(climb)
        closing = json.loads(second.communicate(timeout=120)[0])
    assert f"approve {climb}" in waits and (second.returncode, closing["job_id"]) == (0, first)


def test_a_zero_attempt_is_told_the_guards_that_it_breaks(agent):
    climb = agent.open(guards={"spy": {"at_least": 1}, "wall_seconds": {"at_most": 1000}})
    tried = agent.tools.try_candidate(climb, {"main.py": "pass"}, seconds=120)
    (listed,) = agent.tools.show_climb(climb)["attempts"]
    assert (listed["gate"], listed["broken_guards"], tried["broken_guards"]) == ("ZERO", ["spy"], ["spy"])
    assert "at least 1" in listed["reason"] and listed["reason"] == tried["reason"]
    for words in ("try", climb, agent.folder("pass # again"), "--wait"), ("show", climb):
        assert listed["reason"] in agent.climb(*words).stdout
