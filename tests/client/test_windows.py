"""Each command of agent, operator and anyone, over a real gateway, with only what Windows has."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.client.unserved import environment
from tests.gateway.private import add_private_route
from tests.support import windows
from tests.support.gateway import Gateway
from tests.support.home import eventually, write_files

pytestmark = pytest.mark.engine

# What text mode or a code page would change.
DATA = "a\r\nb\n\x1a漢\n".encode()
PROGRAM = """# 漢
import shutil
print("漢")
shutil.copy("/input/sub/data", "/output/漢")
"""


@pytest.fixture(scope="module")
def command(shared, tmp_path_factory):
    """Runs a command as a user who has logged in, in that user's own folder."""
    folder = write_files(tmp_path_factory.mktemp("user"), {"job/main.py": PROGRAM, "job/sub/data": DATA})
    write_files(folder, {"job/.gitignore": "*.log\r\n", "job/a.log": ""})

    def command(*arguments, status=0, input=b""):
        words = [sys.executable, windows.__file__, *map(str, arguments)]
        env = environment(XDG_CONFIG_HOME=folder / "config")
        done = subprocess.run(words, input=input, capture_output=True, cwd=folder, env=env, timeout=300)
        stderr = done.stderr.decode("cp1252")
        assert (done.returncode, "Traceback" in stderr) == (status, False), stderr
        return done.stdout

    shared.add_route("granted")
    shared.cli("route", "update", "granted", "--allow-grants")
    add_private_route(shared)
    with Gateway(shared.home) as gateway:
        command("login", gateway.url, "--key", shared.key, input=gateway.token("operator").encode() + b"\r\n")
        command.folder, command.gateway = folder, gateway
        yield command
        command("logout")


def verify(command, shared, job_id):
    command("export", job_id, "--out", f"{job_id}-evidence")
    trust = "--appliance", shared.home.identity, "--signers", shared.home.allowed_signers
    command("verify", f"{job_id}-evidence", *trust)
    return trust


def test_a_home_is_refused_with_no_traceback(command, shared):
    command("status", "--home", shared.home.root, status=1)


def test_a_job_is_sent_reviewed_run_fetched_and_verified(command, shared):
    command("submit", "python", "--id", "job1", "--input", "job", "--text", "漢")
    assert b"job1" in command("pending")
    assert json.loads(command("draft", "job1"))["job_id"] == "job1"
    command("approve", "job1", "--yes", "--out", "signed.receipt")
    command("drop", "signed.receipt")
    assert command("run", "python", "--id", "job1", "--input", "job", "--text", "漢") == "漢\n".encode()
    command("fetch", "job1", "--out", "again")
    assert {(command.folder / name / "output/漢").read_bytes() for name in ("job1", "again")} == {DATA}
    assert command("logs", "job1", "-f") == "漢\n".encode()
    assert json.loads(command("wait", "job1", "--json"))["code"] == "EXECUTION_COMPLETED"

    command("submit", "python", "--id", "job2", "--input", "job", "--from", "job1")
    command("approve", "job2", "--yes")
    command("reject", command("submit", "python").decode().strip(), "--reason", "漢")
    command("cancel", command("submit", "python").decode().strip())
    assert b"\\u6f22" in command("log")
    for name in ("status", "checkpoint", "audit"):
        command(name)
    command("verify", *verify(command, shared, "job1"))

    (shared.home.job("job1").output / "漢").write_bytes(DATA[::-1])
    command("fetch", "job1", "--out", "altered", status=1)
    assert not (command.folder / "altered").exists()


def test_an_agent_sends_files_over_mcp(command, shared):
    env = environment(
        XDG_CONFIG_HOME=command.folder / "config", APPLIANCE_TOKEN=command.gateway.token("agent")
    )
    words = [windows.__file__, "mcp", "--root", str(command.folder)]

    async def submit():
        async with Client(StdioServerParameters(command=sys.executable, args=words, env=env)) as agent:
            return await agent.call_tool("submit_job", {"route": "python", "files": {"a/漢": DATA.decode()}})

    job_id = json.loads(asyncio.run(submit()).content[0].text)["id"]
    assert b"".join(shared.client.read_input(job_id, "a/漢")) == DATA


def test_a_grant_is_asked_for_and_used(command):
    command("grant", "request", "granted", "--id", "night", "--jobs", 2, "--for", "1h", "--text", "漢")
    holder = json.loads(command("grant", "list", "--json"))[0]["holder"]
    command("approve", "night", "--yes", "--holder", holder)
    command("wait", "night")
    assert command("run", "granted", "--input", "job", "--timeout", 120) == "漢\n".encode()
    assert b"EXECUTION_COMPLETED" in command("grant", "show", "night")


def test_held_results_are_read_and_released(command, shared):
    command("submit", "private", "--id", "held", "--input", "job")
    command("approve", "held", "--yes")
    eventually(shared.home.job("held").encrypted.exists)
    command("release", "held", "--yes", "--file", "output/漢")
    command("wait", "held")
    command("fetch", "held")
    assert (command.folder / "held/output/漢").read_bytes() == DATA


def test_a_climb_is_planned_tried_closed_and_reported(command, shared):
    command("climb", "init", "climb")
    plan = command.folder / "climb/plan.toml"
    plan.write_text(re.sub("(?m)^hypothesis = .*", 'hypothesis = "漢"', plan.read_text()), newline="\r\n")
    shared.cli("dataset", "add", "example", command.folder / "climb/dataset", "--public")
    command("climb", "plan", "climb", "--id", "c")
    command("approve", "c", "--yes")
    command("wait", "c")
    assert json.loads(command("climb", "try", "c", "climb/candidate", "--wait", "--json"))["accepted"]
    command("climb", "close", "c")
    for arguments in (["list"], ["show", "c"], ["diff", "c"], ["report", "c", "--out", "report.html"]):
        command("climb", *arguments)
    assert "漢" in (command.folder / "report.html").read_text()
    command("fetch", "c")
    verify(command, shared, "c")
