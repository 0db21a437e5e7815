"""A grant from its request to the morning after, by the commands, over a real gateway and worker."""

import json
import os
import shlex

import pytest

from appliance.client import connect
from appliance.client.login import key_path
from appliance.mcp import Tools
from tests.client.unserved import fingerprint, flat, keygen, run
from tests.support.gateway import Gateway
from tests.support.home import IMAGE, PYTHON, eventually, write_files

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def gateway(shared):
    shared.cli("route", "add", "night", "--image", IMAGE, "--allow-grants", "--", *PYTHON)
    with Gateway(shared.home) as made:
        yield made


@pytest.fixture
def agent(gateway, tmp_path, monkeypatch):
    """The command, as an agent with a token and a holder's key of its own."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    env = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("agent"), "USER": "not-the-token"}
    return lambda *arguments: run(*arguments, cwd=tmp_path, **env)


def test_one_signature_runs_a_counted_number_of_jobs_and_then_a_person_is_needed(
    agent, gateway, shared, tmp_path
):
    asked = agent(
        "grant", "request", "night", "--jobs", 2, "--for", "8h", "--id", "g1", "--text", "a\x1b[2Jb"
    )
    command = shlex.split(asked.stderr.splitlines()[-1])
    key_path().with_suffix(".pub").write_text(keygen("-y", "-f", key_path()))
    assert (asked.stdout, command[-2:]) == (b"g1\n", ["--holder", fingerprint(key_path())])
    assert "has not been opened" in agent("submit", "night", "--grant", "g1").stderr
    operator = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("operator")}
    approved = run(*[shared.key if word == "KEY" else word for word in command[1:]], "--yes", **operator)
    assert approved.returncode == 0 and shared.wait("g1").code == "GRANT_OPENED", approved.stderr
    assert b"Grant     g1 on night, for agent: 2 of 2 jobs are left" in agent("status").stdout

    folder = write_files(tmp_path / "job", {"main.py": "print(6 // int(input()))"})
    fails = shared.client.submit("night", id="fails", input=folder, text="0", submitter="agent")
    assert shared.wait(fails).grant.slot == 0
    read = shared.client.submit("night", input=folder, grant=False)
    last = "run", "night", "--id", "last", "--input", folder, "--text", "2", "--grant", "g1"
    for result in (agent(*last), agent(*last)):
        assert (result.returncode, result.stdout) == (0, b"3\n") and "warning" not in result.stderr

    unsigned = agent("submit", "night", "--id", "unsigned", "--input", folder)
    assert "g1 is spent" in unsigned.stderr and "stays pending for a person" in unsigned.stderr
    refused = agent("run", "night", "--id", "refused", "--input", folder, "--text", "1", "--grant", "g1")
    assert refused.returncode == 1 and "GRANT_BUDGET_SPENT" in refused.stderr
    assert "refused has not run, and stays pending for a person" in refused.stderr
    # The job is listed once the worker has removed this file, which it does after publishing the refusal.
    eventually(lambda: not (shared.home.queue / "refused/holder.sig").exists())
    assert {read, "unsigned", "refused"} <= {request.id for request in shared.client.pending()}

    shown = flat(agent("grant", "show", "g1").stdout.decode())
    assert "Run time 0s" not in shown
    assert "Purpose a\\x1b[2Jb" in shown and "Endings 1 EXECUTION_COMPLETED, 1 EXECUTION_FAILED" in shown
    record = json.loads(agent("grant", "show", "g1", "--json").stdout)
    assert [(job["id"], job["verdict"]["exit_code"]) for job in record.pop("runs")] == [
        ("fails", 1),
        ("last", 0),
    ]
    assert record in json.loads(agent("grant", "list", "--json").stdout) and record["phase"] == "spent"


def test_an_agent_sees_what_is_left_and_cancels_its_job_and_its_grant(agent, gateway, shared, tmp_path):
    with connect(url=gateway.url, token=gateway.token("agent")) as client:
        tools = Tools(client, tmp_path, "")
        grant_id = tools.request_grant("night", jobs=3)["id"]
        shared.approve(grant_id)
        assert tools.wait_for_job(grant_id, 120)["ok"]
        job = tools.submit_job("night", {"main.py": "import time\ntime.sleep(600)"})
        assert job["grant"] == grant_id
        eventually(lambda: client.state(job["id"]).phase == "running")
        assert tools.cancel(job["id"], 120)["code"] == "JOB_CANCELLED"
        assert shared.wait(job["id"]).code == "EXECUTION_CANCELLED"
        assert [(each["id"], each["left"]) for each in tools.list_grants()["grants"]] == [(grant_id, 2)]
    assert agent("cancel", grant_id, "--timeout", 120).returncode == 0
    assert shared.client.grant(grant_id).phase == "revoked"
    again = agent("cancel", job["id"], "--timeout", 120)
    assert again.returncode == 1 and "CANCELLATION_REFUSED" in again.stderr


def test_a_grant_that_could_never_open_is_not_queued(agent, shared):
    for arguments, words in (
        (["python", "--for", "1h"], "GRANT_NOT_ALLOWED"),
        (["night", "--for", "0"], "at least a second"),
        (["night", "--for", "999999999999d"], "after the year 9999"),
    ):
        result = agent("grant", "request", *arguments, "--jobs", 1, "--id", "never")
        assert result.returncode == 1 and words in result.stderr
    assert not (shared.home.queue / "never").exists()


def test_a_holder_signs_for_a_jobs_times_and_for_earlier_results(agent, gateway, shared, tmp_path):
    client = gateway.client("agent")
    shared.approve(grant := client.request_grant("night", jobs=2, seconds=600).id)
    assert client.wait(grant, 120).ok
    first = client.submit("night", input=write_files(tmp_path / "first", {"main.py": "print(42)"}))
    assert client.wait(first, 120).ok

    code = f"import os\nprint(open('/input/from/{first}/stdout').read(), os.stat('/input/main.py').st_mtime)"
    os.utime(write_files(tmp_path / "second", {"main.py": code}) / "main.py", (1234567, 1234567))
    second = client.submit("night", input=tmp_path / "second", from_jobs=[f"{first}:stdout"])
    assert client.wait(second, 120).grant.id == grant
    assert shared.stdout(second).split() == ["42", "1234567.0"]
