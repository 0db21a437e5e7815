"""`appliance mcp`, started from the lines in the docs and driven by the SDK's own client over stdio."""

import json
import os
import re

import pytest

from tests.client.agent import serving
from tests.client.unserved import in_queue
from tests.climb.climber import Climber
from tests.support.gateway import Gateway
from tests.support.home import CHECKOUT, write_files

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def agent(shared, tmp_path_factory):
    config = re.search(r"```json\n(.*?)```", (CHECKOUT / "docs/agents.md").read_text(), re.S)[1]
    root = tmp_path_factory.mktemp("project")
    with Gateway(shared.home) as gateway:
        config = config.replace("http://127.0.0.1:8470", gateway.url)
        server = json.loads(config.replace("THE_AGENT_TOKEN", gateway.token("agent")))["mcpServers"][
            "appliance"
        ]
        with serving(root, server["env"], server["args"]) as made:
            yield made


def test_the_tools_are_those_in_the_docs_and_none_approves(agent):
    tools = {tool.name for tool in agent.portal.call(agent.session.list_tools).tools}
    assert tools == set(re.findall(r"^\| `(\w+)\(", (CHECKOUT / "docs/agents.md").read_text(), re.M))
    assert not [name for name in tools if re.search("approve|sign|drop|receipt|reject", name)]


def test_an_agent_submits_waits_for_a_person_and_reads_the_result(agent, shared):
    assert agent.call("list_routes")["routes"][0]["argv"] == ["/usr/bin/python3", "/input/main.py"]
    code = "print('aa' + '漢' * 30000, end='')\nopen('/output/echo', 'w').write(input())"
    job_id = agent.call("submit_job", route="python", files={"main.py": code}, text='{"a": 1}')["id"]
    waiting = agent.call("wait_for_job", id=job_id, seconds=0.2)
    assert f"appliance approve {job_id}" in waiting.pop("next")
    assert waiting == {
        "id": job_id,
        "phase": "queued",
        "waits_for": "person",
        "verdict": None,
        "problems": [],
    }
    shared.approve(job_id)
    result = agent.call("wait_for_job", id=job_id, seconds=120)
    assert result["ok"] and "output/echo" in [output["path"] for output in result["outputs"]]
    assert agent.call("read_result", id=job_id, path="output/echo") == {
        "text": '{"a": 1}',
        "next_offset": None,
    }
    assert agent.call("read_result", id=job_id) == {"text": "aa" + "漢" * 2730, "next_offset": 8192}
    pages = agent.pages("read_result", id=job_id, max_bytes=65536)
    assert "".join(page["text"] for page in pages) == "aa" + "漢" * 30000
    agent.call("fetch_results", id=job_id, folder="results")
    assert (agent.root / "results/output/echo").read_text() == '{"a": 1}'
    assert shared.client.job(job_id).submitter == "agent"


NOISY = r"""
import os, sys
print("first", *['"' * 50] * 2000, "last", sep="\n")
print("\t漢" * 9000, file=sys.stderr)
open("/output/a.png", "wb").write(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 240)
open("/output/b.bin", "wb").write(bytes(range(256)))
open("/output/c.png", "w").write("not a picture")
open("/output/d.csv", "wb").write("caf\xe9,1\n".encode("latin-1"))
for number in range(60):
    open(f"/output/{'x' * 200}{number}", "w").close()
open("/etc/anything", "w")
"""


def test_a_noisy_run_comes_back_short_with_its_picture_and_its_wall(agent, shared):
    write_files(agent.root / "noisy", {"main.py": NOISY, ".env": "SECRET=1"})
    job = {"route": "python", "folder": "noisy", "id": "noisy", "out": "noisy/results"}
    first = agent.call("run_job", **job, seconds=0)
    assert first["waits_for"] == "person" and first["notes"][0].endswith(": .env")
    shared.approve("noisy")
    picture = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 240
    for _ in range(2):
        text, images = agent.see("run_job", **job, seconds=120)
        assert len(text.encode()) < 10_000 and images == [("image/png", picture)]
    result = json.loads(text)
    assert re.fullmatch(r"first\n.*bytes left out.*\nlast\n", result["stdout"], re.S)
    assert result["stderr"].endswith("'/etc/anything'\n") and "read-only path" in result["next"]
    assert len(result["outputs"]) + result["outputs_not_listed"] == 64
    assert (agent.root / "noisy/results/output/a.png").read_bytes() == picture
    assert agent.see("wait_for_job", id="noisy", show=True)[1] == images
    assert agent.see("read_result", id="noisy", path="output/a.png")[1] == images
    binary = agent.call("read_result", id="noisy", path="output/b.bin")
    assert binary["text"] == "" and "fetch_results" in binary["note"]
    assert agent.call("read_result", id="noisy", path="output/d.csv")["text"] == "caf\\xe9,1\n"
    assert "is taken" in agent.fault("run_job", route="python", id="noisy", files={"main.py": "pass"})


def test_mistakes_reach_the_model_in_words_and_queue_nothing(agent, shared, tmp_path):
    (agent.root / "link").symlink_to(write_files(tmp_path, {"secret": "1"}))
    before = in_queue(shared.home)
    assert "there is no route ruby" in agent.fault("submit_job", route="ruby")
    assert "must be relative" in agent.fault("submit_job", route="python", files={"../up": ""})
    for folder in ("..", str(tmp_path), "link"):
        assert "is outside" in agent.fault("submit_job", route="python", folder=folder)
        assert "is outside" in agent.fault("fetch_results", id="any", folder=folder)
    assert "there is no job nothing" in agent.fault("wait_for_job", id="nothing")
    assert in_queue(shared.home) <= before


PLAN = f"""hypothesis = "{"漢" * 5000}"
candidate_route = "python"
scorer_route = "python"
exact = true
attempts = 3
deadline = "1h"
open_candidates = true
gauges.size = {{}}
"""
SCORER = {"scorer/main.py": "pass"}


def test_plans_given_as_text_are_queued_and_listed_in_short_pages(agent, shared):
    ids = {agent.call("plan_climb", plan=PLAN, files=SCORER)["id"] for _ in range(11)}
    assert agent.call("plan_climb", files={"plan.toml": PLAN, **SCORER}, id="inline")["id"] == "inline"
    assert [file.path for file in shared.client.job("inline").files] == ["plan.json", "scorer/main.py"]
    pending = [row["id"] for row in agent.rows("climbs", "list_climbs") if row["state"] == "pending"]
    assert sorted(pending) == sorted({*ids, "inline"}) and agent.call("list_climbs")["next_offset"]


def test_a_plan_reaches_no_file_outside_the_root_and_its_mistakes_are_named(agent, shared, tmp_path):
    outside = write_files(tmp_path, {"main.py": "secret", "plan.toml": PLAN})
    (folder := write_files(agent.root / "escape", SCORER)).joinpath("link").symlink_to(outside.parent)
    before = in_queue(shared.home)
    for place in (str(outside), os.path.relpath(outside, folder), f"link/{outside.name}"):
        write_files(folder, {"plan.toml": f'scorer = "{place}"\n{PLAN}'})
        assert "is outside" in agent.fault("plan_climb", folder="escape")
    (folder / "plan.toml").unlink()
    (folder / "plan.toml").symlink_to(outside / "plan.toml")
    assert "is outside" in agent.fault("plan_climb", folder="escape")
    listed = PLAN.replace("open_candidates = true", f'candidates = ["{outside}"]')
    assert " plan.toml: candidates.0: " in agent.fault("plan_climb", plan=listed, files=SCORER)
    assert "plan.toml: scorer: 'scorer' " in agent.fault("plan_climb", plan=PLAN)
    assert "either" in agent.fault("plan_climb", plan=PLAN, folder="escape")
    assert "the plan once" in agent.fault("plan_climb", files=SCORER)
    assert in_queue(shared.home) <= before


def test_an_agent_climbs_on_one_signature_and_the_winner_can_be_fetched(agent, shared):
    example = agent.root / "example"
    shared.cli("climb", "init", example)
    shared.cli("dataset", "add", "example", example / "dataset", "--public")
    assert agent.call("list_routes")["datasets"] == {"example": "open"}
    planned = agent.call("plan_climb", folder="example")
    climb_id, command = planned["id"], planned["command"].replace("KEY", str(shared.key))
    assert planned["warnings"][0].startswith("OPEN CANDIDATES")
    review = shared.cli(*command.split()[1:], "--yes").stderr
    assert "OPEN CANDIDATES" in review and "== File scorer/main.py" in review
    assert shared.wait(climb_id).code == "CLIMB_OPENED"
    assert "has no winner" in agent.fault("fetch_results", id=climb_id, folder="winner")
    good = agent.finish(
        "try_candidate", climb_id=climb_id, folder="example/candidate", note="x alone", seconds=120
    )["verdict"]
    tried = agent.finish(
        "try_candidate", climb_id=climb_id, files={"main.py": "1 / 0", ".env": ""}, seconds=120
    )
    bad = tried["verdict"]
    assert tried["notes"][0].endswith(": .env")
    assert (
        tried["stderr"].endswith("ZeroDivisionError: division by zero\n") and "try_candidate" in tried["next"]
    )
    assert (good["accepted"], bad["accepted"], bad["best"]) == (True, False, good["score"])
    assert (
        agent.finish("close_climb", climb_id=climb_id, seconds=120)["verdict"]["winner_id"] == good["job_id"]
    )
    shown = agent.call("show_climb", climb_id=climb_id)
    assert shown["plan"]["open_candidates"] and len(shown["attempts"]) == 2 and shown["closing"]
    assert [attempt.get("note") for attempt in shown["attempts"]] == ["x alone", None]
    assert (shown["status"], shown["best"], shown["next_offset"]) == ("closed", good["score"], None)
    assert "shortened" not in shown
    assert shown["who_read_it"] and shown["attempts"][0]["submitter"] == good["submitter"]
    row = next(row for row in agent.rows("climbs", "list_climbs") if row["id"] == climb_id)
    assert (row["state"], row["best"], row["word"]) == ("closed", good["score"], "UNKNOWN")
    assert agent.call("fetch_results", id=climb_id, folder="winner")["files"] == ["main.py", "scorekit.py"]
    assert (agent.root / "winner/main.py").read_bytes() == (example / "candidate/main.py").read_bytes()


CRASH = "import sys; print('\\x01\\t漢' * 20000, file=sys.stderr); sys.exit('secret-' + 'end')"


def test_a_crashed_candidate_has_the_end_of_its_stderr_and_a_next_step_unless_that_is_held(agent, shared):
    climber = Climber(shared)
    crashed = agent.finish("try_candidate", climb_id=climber.open(), files={"main.py": CRASH})
    assert crashed["verdict"]["code"] == "EXECUTION_FAILED" and "shortened" not in crashed
    assert crashed["stderr"].endswith("\x01\t漢\nsecret-end\n") and "try_candidate" in crashed["next"]

    private = climber.open(dataset=climber.add_dataset(public=False))
    held = agent.finish("try_candidate", climb_id=private, files={"main.py": CRASH})
    assert (held["verdict"]["code"], held["results"], held["stderr"]) == ("EXECUTION_FAILED", "held", None)
    assert "secret-end" not in json.dumps(held) and "try_candidate" in held["next"]
