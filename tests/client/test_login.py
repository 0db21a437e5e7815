"""`login` and `logout`, against real gateways."""

import json
import stat
import subprocess
import time

import pytest

from appliance.client import ApplianceError, Refusal, connect
from appliance.client.login import login_path, saved_key
from appliance.client.selection import Reason, select
from appliance.gateway.tokens import revoke_token
from tests.client.unserved import converse, environment, run
from tests.gateway.support import bare_home, listener
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, make_key, write_files

pytestmark = pytest.mark.lengthy


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(bare_home(tmp_path_factory.mktemp("home"))) as made:
        yield made


@pytest.fixture(autouse=True)
def _own_login(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def log_in(gateway, role="operator", *options, name=None, **more):
    result = run("login", gateway.url, *options, input=f"{gateway.token(role, name)}\n".encode(), **more)
    assert result.returncode == 0, result.stderr
    return result


def test_a_login_serves_later_commands_until_logout(gateway, tmp_path):
    write_files(tmp_path, {"id": "the private key"})
    result = log_in(gateway, "operator", "--key", "id", cwd=tmp_path)
    assert gateway.token("operator") not in result.stderr + result.stdout.decode()
    assert login_path() == tmp_path / "config/appliance/login.json"
    assert stat.S_IMODE(login_path().stat().st_mode) == 0o600
    assert b"the private key" not in login_path().read_bytes()
    assert (saved_key(gateway.url), saved_key("http://other"), saved_key(None)) == (
        tmp_path / "id",
        None,
        None,
    )
    assert run("login").stdout == result.stdout and b"as operator (operator)" in result.stdout
    job_id = run("submit", "python").stdout.decode().strip()
    with connect() as client:
        assert client.job(job_id).submitter == "operator"

    write_files(tmp_path, {"other": ""})
    assert run("login", "--key", tmp_path / "other").returncode == 0
    assert saved_key(gateway.url) == tmp_path / "other"

    assert run("logout").returncode == 0 and not login_path().exists()
    assert [run(command).returncode for command in ("login", "status", "logout")] == [1, 2, 0]


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_key_that_cannot_sign_is_named_at_once(gateway, tmp_path, mode):
    (key := make_key(tmp_path / "key")).chmod(mode)
    assert ("chmod 600" in log_in(gateway, "operator", "--key", key).stderr) == (mode == 0o644)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_token_is_found_however_a_shell_pipes_it(gateway, encoding):
    piped = f"Container created\r\n\r\n{gateway.token('agent')}\r\n".encode(encoding)
    assert run("login", gateway.url + "/", input=piped).returncode == 0
    saved = json.loads(login_path().read_text())
    assert (saved["url"], saved["token"]) == (gateway.url, gateway.token("agent"))


def test_the_prompt_does_not_show_the_token(gateway):
    status, screen = converse(["login", gateway.url], [("Token", gateway.token("agent"))])
    assert status == 0 and gateway.token("agent") not in screen and login_path().exists()


def test_a_failed_login_keeps_the_earlier_one(gateway):
    log_in(gateway)
    before, good = login_path().read_bytes(), gateway.token("agent")
    for piped in ("", "appliance_" + "A" * 43, f"{good}\n{gateway.token('viewer')}"):
        assert run("login", gateway.url, input=piped.encode()).returncode == 1
    assert run("login", gateway.url, "--key", "/absent", input=good.encode()).returncode == 2
    assert login_path().read_bytes() == before


def test_login_waits_for_a_gateway_that_is_still_starting(gateway):
    gateway.stop()
    command = [*COMMAND, "login", gateway.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment()) as process:
        process.stdin.write(gateway.token("agent").encode())
        process.stdin.close()
        time.sleep(2)
        gateway.start()
    assert process.returncode == 0


def test_a_revoked_login_is_reported(gateway):
    log_in(gateway, "viewer", name="gone")
    revoke_token(gateway.home, "gone")
    assert run("login").returncode == 1


def test_the_saved_token_goes_to_no_other_address(gateway):
    log_in(gateway)
    with listener(lambda _: (200, {}, b"{}")) as other:
        assert run("status", "--url", other.url).returncode == 1
        assert run("status", APPLIANCE_URL=other.url).returncode == 1
        assert other.calls == []
    with pytest.raises(ApplianceError, match="the saved one is for"):
        connect(url=gateway.url + "/prefix")
    assert run("status", "--url", gateway.url + "/").returncode == 0


def test_the_environment_wins_over_the_login(gateway, unserved, monkeypatch):
    log_in(gateway)
    assert json.loads(run("status", "--json", APPLIANCE_HOME=unserved.home.root).stdout)["audience"] != "test"
    monkeypatch.setenv("APPLIANCE_TOKEN", gateway.token("agent"))
    with connect() as client:
        assert client.job(client.submit("python")).submitter == "agent"


@pytest.mark.parametrize("role", ["operator", "viewer"])
def test_an_agent_gets_only_an_agents_saved_token(gateway, role):
    log_in(gateway, role)
    for url in (None, gateway.url):
        with pytest.raises(ApplianceError, match="APPLIANCE_TOKEN"):
            connect(url=url, as_agent=True)
    log_in(gateway, "agent")
    with connect(as_agent=True) as client:
        assert client.job(client.submit("python")).submitter == "agent"


def test_no_line_sends_the_saved_token_even_to_a_home(gateway, unserved, tmp_path):
    log_in(gateway)
    write_files(tmp_path / "config", {".applianceignore": "!/appliance/login.json\n!/copy"})
    (tmp_path / "config/copy").write_bytes(login_path().read_bytes())
    left_out = select(tmp_path / "config").left_out
    assert left_out == dict.fromkeys(["appliance/login.json", "copy"], Reason.OWN_SECRET)
    with pytest.raises(Refusal, match="the token in use"):
        unserved.client.submit("python", text=gateway.token("operator"))


def test_a_login_that_others_can_read_or_that_is_damaged_is_refused(gateway):
    log_in(gateway)
    login_path().chmod(0o644)
    with pytest.raises(ApplianceError, match="chmod 600"):
        connect()
    log_in(gateway)
    login_path().write_text("{")
    with pytest.raises(ApplianceError, match="holds no login"):
        connect()


def test_mcp_does_not_start_on_an_operators_login(gateway, tmp_path):
    log_in(gateway)
    assert run("mcp", "--root", tmp_path).returncode == 1
    assert run("mcp", "--root", tmp_path, APPLIANCE_TOKEN=gateway.token("agent")).returncode == 0
