import hashlib
import os
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from appliance.client import ApplianceError, IdTaken, connect
from appliance.gateway.problems import Denied
from appliance.gateway.rates import Meter
from appliance.gateway.settings import BadConfig, read_settings
from appliance.gateway.tokens import add_token, list_tokens, revoke_token
from tests.gateway.support import SlowUpload, arriving, bare_home, part, well_formed_receipt
from tests.support.gateway import Gateway
from tests.support.home import eventually


def cli(home, *arguments):
    command = [sys.executable, "-m", "appliance.cli", *arguments, "--home", home.root]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, umask=0o077)


def test_a_token_is_printed_once_stored_hashed_and_dead_as_soon_as_it_is_revoked(gateway):
    secret = cli(gateway.home, "token", "add", "laptop", "--role", "viewer").stdout.removesuffix("\n")
    stored = gateway.home.config / "tokens.toml"
    assert secret not in stored.read_text()
    assert hashlib.sha256(secret.encode()).hexdigest() in stored.read_text()
    assert stat.S_IMODE(stored.stat().st_mode) == 0o644
    assert re.search(r"^laptop +viewer +\d{4}-\S+$", cli(gateway.home, "token", "list").stdout, re.M)
    with connect(url=gateway.url, token=secret) as client:
        assert client.route_names() == ["python"]
        assert cli(gateway.home, "token", "revoke", "laptop").returncode == 0
        with pytest.raises(ApplianceError, match="unknown or revoked"):
            client.identity()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        (["token", "add", "viewer", "--role", "operator"], 1, "already a token named viewer"),
        (["token", "add", "../x", "--role", "agent"], 1, "not a valid id or name"),
        (["token", "add", "x", "--role", "admin"], 2, "admin"),
        (["token", "add", "x", "--role", "agent", "--route", "pyton"], 1, "ROUTE_UNKNOWN"),
        (["token", "add", "x", "--role", "viewer", "--route", "python"], 1, "only an agent's token"),
        (["token", "add", "x", "--role", "agent", "--expires", "0"], 1, "from 1 second"),
        (["token", "add", "x", "--role", "agent", "--expires", "999999999999d"], 1, "from 1 second"),
        (["token", "revoke", "nobody"], 1, "no token named nobody"),
        (["gateway", "--listen", "8470"], 2, "not HOST:PORT"),
        (["gateway", "--metrics-listen", "8471"], 2, "--metrics-listen"),
    ],
)
def test_a_wrong_command_names_its_fault_and_changes_no_token(gateway, arguments, exit_code, cause):
    gateway.token("viewer")
    before = list_tokens(gateway.home)
    result = cli(gateway.home, *arguments)
    assert (result.returncode, result.stdout) == (exit_code, "")
    assert cause in result.stderr
    assert list_tokens(gateway.home) == before


def test_the_metrics_port_is_never_the_port_for_agents(gateway):
    # While this one is held, nothing else takes the same port on the other loopback addresses.
    listen, metrics = (f"127.0.0.{host}:{gateway.port}" for host in (2, 3))
    result = cli(gateway.home, "gateway", "--listen", listen, "--metrics-listen", metrics)
    assert result.returncode == 1 and "--metrics-listen" in result.stderr


def test_a_port_in_use_is_named(gateway):
    result = cli(gateway.home, "gateway", "--listen", f"127.0.0.1:{gateway.port}")
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{gateway.port}" in result.stderr


def test_simultaneous_edits_lose_no_token_and_bring_none_back(tmp_path):
    home = bare_home(tmp_path)
    for number in range(8):
        add_token(home, f"old{number}", "agent")
    with ThreadPoolExecutor(16) as pool:
        for number in range(8):
            pool.submit(add_token, home, f"new{number}", "agent")
            pool.submit(revoke_token, home, f"old{number}")
    assert {token.name for token in list_tokens(home)} == {f"new{number}" for number in range(8)}


def test_every_api_route_refuses_a_missing_wrong_hashed_or_basic_token(gateway):
    secret = gateway.token("operator")
    digest = next(token.digest for token in list_tokens(gateway.home) if token.name == "operator")
    with httpx.Client(base_url=gateway.url, trust_env=False) as http:
        paths = http.get("/openapi.json").json()["paths"]
        assert {path for path in paths if not path.startswith("/api/v1/")} == {"/healthz", "/metrics"}
        assert len(paths) > 20
        for path, methods in paths.items():
            for method in methods:
                for credentials in (
                    {},
                    {"headers": {"Authorization": f"Bearer {secret}x"}},
                    {"headers": {"Authorization": f"Bearer {digest}"}},
                    {"headers": {"Authorization": b"Bearer \xff"}},
                    {"auth": ("operator", secret)},
                ):
                    response = http.request(method, re.sub(r"{\w+}", "x", path), **credentials)
                    assert response.status_code == (401 if path.startswith("/api/") else 200), path
    assert os.listdir(gateway.home.queue) == os.listdir(gateway.home.inbox) == []


@pytest.mark.parametrize(
    ("role", "statuses"),
    [("viewer", (403, 403, 403)), ("agent", (201, 403, 403)), ("operator", (201, 202, 202))],
)
def test_a_role_submits_drops_and_rejects_only_as_it_may(gateway, role, statuses):
    gateway.client("agent").submit("python", id="queued")
    http = gateway.http(role)
    assert (
        http.post("/jobs?route=python&id=new").status_code,
        http.post("/jobs/queued/rejection", json={"reason": "no"}).status_code,
        http.post("/receipts", content=well_formed_receipt("queued")).status_code,
    ) == statuses
    assert (gateway.home.queue / "new").exists() == (role != "viewer")
    assert len(os.listdir(gateway.home.inbox)) == (2 if role == "operator" else 0)


def test_the_token_sets_the_submitter_whatever_the_agent_claims(gateway):
    alice = gateway.client("agent", "alice")
    assert alice.job(alice.submit("python", submitter="bob")).submitter == "alice"


def test_an_agent_cannot_replace_the_job_of_another(gateway):
    alice, bob = gateway.client("agent", "alice"), gateway.client("agent", "bob")
    slow = SlowUpload(gateway, "wanted", "bob").send(part(b"bob's", "main.py"))
    eventually(lambda: arriving(gateway.home))
    alice.submit("python", id="wanted", text="mine")
    before = alice.job("wanted")
    assert slow.finish() == 409
    with pytest.raises(IdTaken):
        bob.submit("python", id="wanted")
    for method in ("PUT", "PATCH", "DELETE", "POST"):
        refused = gateway.http("agent", "bob").request(method, "/jobs/wanted")
        assert (refused.status_code, refused.headers["Allow"]) == (405, "GET")
    assert gateway.http("agent", "bob").delete("/jobs").headers["Allow"] == "GET, POST"
    assert alice.job("wanted") == before
    assert os.listdir(gateway.home.queue) == ["wanted"]


def test_revoking_a_token_voids_its_upload_under_way(gateway):
    upload = SlowUpload(gateway, "late", "leaver").send(part(b"x", "a"))
    eventually(lambda: arriving(gateway.home))
    revoke_token(gateway.home, "leaver")
    assert upload.finish() == 401
    assert os.listdir(gateway.home.queue) == []


def test_a_rate_limit_binds_one_token_and_says_when_to_return(gateway):
    gateway.configure(limits={"requests_per_minute": 4, "uploads_per_minute": 1})
    http = gateway.http("agent", "hasty")
    assert [http.post("/jobs?route=python").status_code for _ in range(2)] == [201, 429]
    assert [http.get("/status").status_code for _ in range(2)] == [200, 200]
    refused = http.get("/status")
    assert refused.status_code == 429
    assert "requests_per_minute" in refused.json()["detail"]
    assert 1 <= int(refused.headers["Retry-After"]) <= 15
    assert gateway.http("agent", "calm").get("/status").status_code == 200
    assert len(os.listdir(gateway.home.queue)) == 1


def test_an_allowance_refills_evenly_and_never_past_one_minutes_worth():
    now = [0.0]
    meter = Meter("requests", lambda: now[0])

    def admitted():
        for count in range(100):
            try:
                with meter.admit("a", per_minute=6, at_once=1):
                    pass
            except Denied:
                return count
        return None

    counts = []
    for now[0] in (0, 9, 30, 3600):
        counts.append(admitted())
    assert counts == [6, 0, 3, 6]


def test_the_client_waits_for_a_free_upload_slot(gateway):
    gateway.configure(limits={"open_uploads": 1})
    first = SlowUpload(gateway, "first").send(part(b"x", "a"))
    eventually(lambda: arriving(gateway.home))
    assert "open_uploads" in gateway.http("agent").post("/jobs?route=python").json()["detail"]
    with ThreadPoolExecutor() as pool:
        second = pool.submit(gateway.client("agent").submit, "python", id="second", text="whole")
        with pytest.raises(TimeoutError):
            second.result(0.3)
        assert first.finish() == 201
        assert gateway.client("agent").job(second.result()).text == "whole"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("schema_version = 2", "schema_version"),
        ("schema_version = 1\n[limits]\nupload_byte = 1", "limits.upload_byte: unknown key"),
        ("schema_version = 1\n[limits]\nupload_bytes = '1g'", "limits.upload_bytes"),
        ("schema_version = 1\n[limits]\nqueue_entries = true", "limits.queue_entries"),
        ("schema_version = 1\n[webhook]\nurl = 'file:///x'", "webhook.url"),
        ("schema_version = 1\n\nlimits =", "line 3"),
    ],
)
def test_wrong_settings_are_named_and_shut_the_api(gateway, text, cause):
    http = gateway.http("operator")
    (gateway.home.config / "gateway.toml").write_text(text + "\n")
    with pytest.raises(BadConfig, match=cause):
        read_settings(gateway.home)
    assert http.get("/status").status_code == http.get(f"{gateway.url}/healthz").status_code == 503
    assert cause in gateway.log()


def test_settings_saved_on_windows_are_read(tmp_path):
    home = bare_home(tmp_path)
    text = "\ufeffschema_version = 1\r\n\r\n[limits]\r\nqueue_entries = 7\r\n"
    (home.config / "gateway.toml").write_bytes(text.encode())
    assert read_settings(home).limits.queue_entries == 7


def test_a_damaged_token_file_honours_no_token_and_stops_a_start(own_gateway):
    http = own_gateway.http("operator")
    with (own_gateway.home.config / "tokens.toml").open("a") as file:
        file.write("broken\n")
    assert http.get("/status").status_code == 503
    result = cli(own_gateway.home, "gateway", "--listen", "127.0.0.1:0")
    assert result.returncode == 1
    assert "config/tokens.toml" in result.stderr


def test_a_made_up_token_is_refused_without_a_thread_that_real_ones_need(tmp_path):
    without_threads = "import anyio.to_thread\nreal = anyio.to_thread.run_sync\n" + (
        "anyio.to_thread.run_sync = lambda *work, limiter=None: real(*work, limiter=limiter or 1 / 0)"
    )
    with Gateway(bare_home(tmp_path / "home"), without_threads) as gateway:
        junk = {"Authorization": "Bearer junk"}
        assert gateway.http().get("/status", headers=junk).status_code == 401
        assert gateway.http().get("/status").status_code == 500
