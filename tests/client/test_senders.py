"""Every sender sends the same files of a folder, and says what it left out."""

import json
import os
import warnings
from datetime import UTC, datetime

import pytest

from appliance.client import ApplianceError, Code, Refusal, SubmitWarning, connect
from appliance.client.holder import Holder
from appliance.client.login import key_path
from appliance.core.job import Request
from appliance.evaluators import Evaluator
from appliance.experiment.plan.packing import submit_plan
from appliance.mcp import Tools
from tests.client.unserved import in_queue, run
from tests.climb.climber import Climber, solver
from tests.support.gateway import Gateway
from tests.support.home import IMAGE, write_files

pytestmark = pytest.mark.engine

SENT = [".gitignore", "lib/real.py", "main.py"]
LEFT_OUT = [".env", ".git/", "customers.csv", "holder-copy", "notes.txt", "py3/"]


@pytest.fixture(scope="module")
def gateway(shared):
    with Gateway(shared.home) as made:
        yield made


@pytest.fixture
def project(tmp_path, gateway, monkeypatch):
    """A candidate that fails if it is given any file that should have stayed behind."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    Holder.load_or_make(key_path())
    files = dict.fromkeys([".env", ".git/HEAD", "customers.csv", "py3/pyvenv.cfg"], "") | {
        "lib/real.py": solver(10, "assert sorted(os.listdir('/input')) == ['.gitignore', 'lib', 'main.py']"),
        ".gitignore": "*.csv",
        "holder-copy": key_path().read_text(),
        "notes.txt": gateway.token("agent"),
    }
    folder = write_files(tmp_path / "project", files)
    (folder / "main.py").symlink_to("lib/real.py")
    (folder / "py3/python").symlink_to("/usr/bin/python3")
    return folder


def names_all(said):
    return all(path in str(said) for path in [*LEFT_OUT, ".applianceignore"])


def test_every_sender_of_a_job(shared, gateway, side, project):
    agent = gateway.client("agent")
    tools, said = Tools(agent, project.parent, ""), {}
    said["submit"] = run("submit", "python", "--id", "submit", "--input", project, **side).stderr
    said["run"] = run("run", "python", "--id", "run", "--input", project, "--timeout", 0, **side).stderr
    said["submit_job"] = tools.submit_job("python", folder="project", id="submit_job")["notes"]
    said["run_job"] = tools.run_job("python", folder="project", id="run_job", seconds=0)["notes"]
    for name, send in {
        "home": lambda: shared.client.submit("python", id="home", input=project),
        "url": lambda: agent.submit("python", id="url", input=project),
        "enqueue": lambda: agent.enqueue(Request(schema_version=1, id="enqueue", route="python"), project),
        "climb": lambda: agent.submit("python", id="climb", kind="climb", input=project),
    }.items():
        with pytest.warns(SubmitWarning) as caught:
            send()
        said[name] = caught[0].message
    for job_id, words in said.items():
        assert [file.path for file in shared.client.job(job_id).files] == SENT, job_id
        assert names_all(words), job_id


def test_every_sender_of_a_candidate_sends_the_method_that_a_plan_lists(
    shared, gateway, side, project, caplog
):
    climber, agent, said = Climber(shared), gateway.client("agent"), []
    plan = climber.plan_file(candidates=[str(project)])
    write_files(plan.parent, {"scorer/.env": ""})
    climb, _ = submit_plan(agent, plan, datetime.now(UTC), tell=said.append)
    packed = [file.path for file in shared.client.job(climb).files]
    assert packed == [*(f"candidates/0/{path}" for path in SENT), "plan.json", "scorer/main.py"]
    assert names_all(said) and climber.admit(climb).ok

    tried = run("climb", "try", climb, project, "--id", "first", "--wait", "--score", **side)
    assert tried.stdout == b"0.5\n" and names_all(tried.stderr)
    again = Tools(agent, project.parent, "").try_candidate(climb, folder="project", seconds=120)
    assert again["verdict"]["repeat_of"] == "first" and names_all(again["notes"])
    place = {"url": gateway.url, "token": gateway.token("agent")}
    evaluator = Evaluator(climb, **place)
    assert [evaluator(project).repeat_of for _ in range(2)] == ["first", "first"]
    assert names_all(caplog.text) and caplog.text.count("customers.csv") == 1
    assert Evaluator(climb, project, ".gitignore", **place)("*.csv").repeat_of == "first"

    items, labels = {"items": [1], "marker": ""}, {"labels": [1], "marker": "m"}
    write_files(
        plan.parent / "dataset",
        {"inputs/items.json": json.dumps(items), "labels/labels.json": json.dumps(labels)},
    )
    rehearsed = run("climb", "rehearse", plan, "--image", IMAGE, "--runs", 1, **side)
    assert rehearsed.returncode == 0 and names_all(rehearsed.stdout.decode()), rehearsed


def test_a_candidates_file_that_is_left_out_is_not_replaced_by_the_templates(shared, gateway):
    climber = Climber(shared)
    evaluator = Evaluator(
        climber.open(), climber.folder({"main.py": solver(20), "other": ""}), home=shared.home.root
    )
    found = evaluator(f"TOKEN = {gateway.token('agent')!r}")
    assert found.failure and [file.path for file in shared.client.job(found.job_id).files] == ["other"]


def test_a_warning_that_is_made_an_error_stops_the_submission(shared, project):
    with warnings.catch_warnings(action="error", category=SubmitWarning), pytest.raises(SubmitWarning):
        shared.client.submit("python", id="stopped", input=project)
    assert "stopped" not in in_queue(shared.home)


def test_no_line_sends_the_token_in_use_and_no_text_holds_a_secret(shared, gateway, project):
    write_files(project, {".applianceignore": "!notes.txt\n!holder-copy"})
    with connect(url=gateway.url, token=gateway.token("agent")) as agent:
        assert agent.select(project).paths == [".applianceignore", *SENT]
        before = in_queue(shared.home)
        for secret in (
            gateway.token("agent"),
            gateway.token("viewer"),
            key_path().read_text(),
            shared.key.read_text(),
        ):
            for kind in ("job", "candidate"):
                with pytest.raises(Refusal) as refused:
                    agent.submit("python", kind=kind, text=f"use {secret}")
                assert refused.value.code is Code.JOB_MALFORMED and secret not in str(refused.value)
        with pytest.raises(ApplianceError, match="every file"), pytest.warns(SubmitWarning):
            agent.submit("any", kind="candidate", input=write_files(project / "empty", {".env": ""}))
    assert in_queue(shared.home) <= before


def test_a_folder_that_is_too_big_for_the_gateway_is_refused_before_it_is_searched(
    gateway, tmp_path, monkeypatch
):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(15 << 30)
    monkeypatch.setattr("appliance.client.selection.Scanner", None)
    with pytest.raises(ApplianceError, match="upload_bytes"):
        gateway.client("agent").submit("python", input=tmp_path)


@pytest.mark.parametrize("start", ["/", "users", "users/me"])
def test_the_mcp_server_takes_the_users_home_or_more_only_when_told_to(unserved, start):
    home = write_files(unserved.folder / "users/me/project", {}).parent
    place = {"cwd": os.path.join(unserved.folder, start), "HOME": home}
    assert unserved.run("mcp", **place).returncode == 2
    assert unserved.run("mcp", "--root", ".", **place).returncode == 0
