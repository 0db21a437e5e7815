"""Readers of `unfinished/`: a running job's mirrored files, and those of a run that was cut short."""

from pathlib import Path

import pytest

from appliance.client import ApplianceError, Code, NotFound
from appliance.mcp import Tools
from tests.client.unserved import run
from tests.gateway.support import plant_run
from tests.support.folders import contents

FILES = {"stdout": b"epoch 1\n", "unfinished/logs/loss.csv": b"0.9\n", "unfinished/state": b""}


def fetched(folder):
    return {path.as_posix(): data for path, data in contents(folder).items()}


@pytest.fixture
def running(gateway):
    return plant_run(gateway.home, "job", FILES | {".draft": b"half"}, None)


@pytest.fixture
def cut_short(gateway):
    return plant_run(gateway.home, "job", FILES, Code.EXECUTION_INDETERMINATE)


def test_a_running_jobs_files_are_fetched_only_when_asked_for_as_unfinished(alice, running, tmp_path):
    with pytest.raises(ApplianceError, match="fetch job --unfinished"):
        alice.fetch("job", tmp_path)
    assert alice.fetch_unfinished("job", tmp_path) == list(FILES) and fetched(tmp_path) == FILES


def test_a_file_that_vanishes_during_the_copy_is_passed_over(alice, running, tmp_path):
    def vanish(*_):
        (running.path / "unfinished/logs/loss.csv").unlink(missing_ok=True)

    assert alice.fetch_unfinished("job", tmp_path, vanish) == ["stdout", "unfinished/state"]
    assert list(fetched(tmp_path).keys() - {"stdout"}) == ["unfinished/state"]


@pytest.mark.parametrize(("planted", "cause"), [({"code": None, "held": True}, "is held"), ({}, "has ended")])
def test_only_a_running_job_that_is_not_held_shows_its_files(gateway, alice, tmp_path, planted, cause):
    plant_run(gateway.home, "job", FILES, **planted)
    with pytest.raises(ApplianceError, match=cause):
        alice.fetch_unfinished("job", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_another_agent_cannot_read_them(gateway, running):
    with pytest.raises(NotFound):
        gateway.client("agent", "bob").read_bytes("job", "unfinished/state")


@pytest.mark.parametrize(
    ("stage", "options", "folder"),
    [("running", ["--unfinished"], "job-unfinished"), ("cut_short", [], "job")],
)
def test_the_command_and_the_page_say_that_they_may_be_incomplete(
    gateway, request, tmp_path, stage, options, folder
):
    request.getfixturevalue(stage)
    result = run("--home", gateway.home.root, "fetch", "job", *options, cwd=tmp_path)
    assert Path(result.stdout.decode().strip()) == Path(folder) and fetched(tmp_path / folder) == FILES
    assert "may be incomplete" in result.stderr
    page = gateway.http("viewer").get(f"{gateway.url}/jobs/job").text
    assert (
        'id="unfinished"' in page and "path=unfinished/logs/loss.csv" in page and 'id="outputs"' not in page
    )


def test_an_agents_tools_list_and_read_a_running_jobs_files(alice, running, tmp_path):
    tools = Tools(alice, tmp_path, "alice")
    assert [file["path"] for file in tools.wait_for_job("job", 0)["unfinished"]] == list(FILES)[1:]
    assert tools.wait_for_job("job", 0, offset=1)["unfinished"] == [{"path": "unfinished/state", "size": 0}]
    page = tools.read_result("job", "unfinished/logs/loss.csv")
    assert page == {"text": "0.9\n", "next_offset": None, "unfinished": True}


def test_an_agents_tools_list_the_files_of_a_run_that_was_cut_short(alice, cut_short, tmp_path):
    tools = Tools(alice, tmp_path, "alice")
    reply = tools.wait_for_job("job", 0, show=True)
    assert [file["path"] for file in reply["outputs"]] == list(FILES)[1:] and "incomplete" in reply["next"]
    assert tools.fetch_results("job", "out")["warnings"] and fetched(tmp_path / "out") == FILES
