"""A job and a climb on a real worker, driven through the gateway alone, and what it then serves."""

import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from selenium.webdriver.common.by import By

from appliance.client import ApplianceError, Code, connect
from tests.client.unserved import run
from tests.gateway.browser import sign_in
from tests.gateway.support import listener, well_formed_receipt
from tests.support.gateway import Gateway
from tests.support.home import eventually, write_files

pytestmark = pytest.mark.engine

PROGRAM = "import sys; print(sys.stdin.read().upper()); open('/output/result.txt', 'w').write('42')"
FUZZING = """
[dictionaries]
ids = { values = ["queued", "done", "study"] }
paths = { values = ["stdout", "main.py", "output/result.txt"] }

[parameters]
"path.id" = { dictionary = "ids", probability = 0.7 }
"query.path" = { dictionary = "paths", probability = 0.5 }

[[operations]]
include-operation-id = ["wait", "logs"]
parameters = { "path.id" = "done" }

[[operations]]
include-operation-id = ["submit", "room"]
parameters = { "query.route" = "python" }
"""


@pytest.fixture(scope="module")
def day(shared):
    """The job `done` has run, the climb `study` has concluded, and `queued` waits."""
    with Gateway(shared.home) as gateway, listener(lambda _: (204, {}, b"")) as hook:

        def remote(role, *arguments):
            env = {"APPLIANCE_TOKEN": gateway.token(role)}
            return shared.cli("--url", gateway.url, *arguments, env=env).stdout

        gateway.configure(webhook={"url": hook.url, "events": ["finished", "attempt"]})
        agent, example = gateway.client("agent"), shared.folder / "example"
        files = write_files(shared.folder / "job", {"main.py": PROGRAM})
        agent.submit("python", id="done", text="hello", input=files)
        agent.submit("python", id="queued", input=files)
        shared.cli("climb", "init", example)
        shared.cli("dataset", "add", "example", example / "dataset", "--public")
        remote("agent", "climb", "plan", example, "--id", "study")
        for job_id in ("done", "study"):
            remote("operator", "approve", job_id, "--key", shared.key, "--yes")
            assert agent.wait(job_id, 120).ok
        agent.submit("study", kind="candidate", id="try", input=example / "candidate")
        assert agent.wait("try", 120).accepted
        with pytest.raises(ApplianceError, match="another submitter"):
            gateway.client("agent", "rival").submit("study", kind="close")
        assert agent.wait(agent.submit("study", kind="close", id="end"), 120).code is Code.CLIMB_CONCLUDED
        yield SimpleNamespace(gateway=gateway, remote=remote, hook=hook)


def test_an_agent_gets_the_output_of_a_job_approved_from_afar(day, tmp_path):
    agent = day.gateway.client("agent")
    assert agent.state("done").admission.submitter == "agent"
    assert b"".join(agent.follow("done")) == b"HELLO\n"
    agent.fetch("done", tmp_path)
    assert (tmp_path / "output/result.txt").read_text() == "42"


def test_an_operators_token_without_a_key_runs_nothing(day):
    operator = day.gateway.client("operator")
    name = operator.drop(well_formed_receipt("queued"))
    assert eventually(lambda: operator.answer(name)).code is Code.SIGNATURE_INVALID
    assert operator.state("queued").admission is None


def test_a_viewer_exports_evidence_that_verifies_offline(day, shared, tmp_path):
    keys = ("--appliance", shared.home.identity, "--signers", shared.home.allowed_signers)
    for job_id in ("done", "study"):
        day.remote("viewer", "export", job_id, "--out", tmp_path / job_id)
        assert job_id in shared.cli("verify", tmp_path / job_id, *keys).stdout
    day.remote("viewer", "verify", *keys)


def test_proofs_over_http_are_those_of_the_home(day, shared):
    viewer = day.gateway.client("viewer")
    assert viewer.inclusion_proof(1, 7) == shared.client.inclusion_proof(1, 7) != []
    assert viewer.consistency_proof(3, 7) == shared.client.consistency_proof(3, 7) != []


@pytest.fixture
def copy(day, shared, tmp_path):
    """A client of a copy of the outbox, which no worker repairs."""
    shared.await_checkpoint()
    shutil.copytree(shared.home.outbox, tmp_path / "outbox", ignore=shutil.ignore_patterns(".*", "reserve"))
    (tmp_path / "queue").mkdir()
    return connect(tmp_path)


def test_any_record_that_is_missing_from_a_climbs_folder_is_noticed(copy):
    paths = sorted(copy.home.climb("study").glob("[0-9]*.json"))
    assert len(copy.climb_entries("study")) == len(paths) == 6
    for lost in [*([path] for path in paths), paths[2:4], paths[4:], paths]:
        kept = {path: path.read_bytes() for path in lost}
        for path in lost:
            path.unlink()
        with pytest.raises(ApplianceError, match="outbox/climbs/study is damaged"):
            copy.climb_entries("study")
        for path, data in kept.items():
            path.write_bytes(data)


def test_audit_gives_no_all_clear_for_a_lost_log(copy):
    copy.home.entries.unlink()
    result = run("--home", copy.home.root, "audit")
    assert (result.returncode, result.stdout) == (1, b"") and "entries.jsonl" in result.stderr, result.stderr


def test_status_says_how_to_end_an_open_climb_whose_route_has_changed(copy):
    def stranded():
        return [problem for problem in copy.status().problems if "`appliance climb close study`" in problem]

    attestation, identity = copy.home.climb_attestation("study"), copy.identity()
    copy.home.identity.write_bytes(identity.model_copy(update={"routes": {}}).to_bytes())
    assert not stranded()
    attestation.unlink()
    assert stranded()
    copy.home.identity.write_bytes(identity.to_bytes())
    assert not stranded()


def test_the_webhook_hears_of_the_run_the_attempt_and_the_close(day):
    eventually(lambda: len(day.hook.calls) >= 3)
    assert [(call.json["event"], call.json["job_id"], call.json["code"]) for call in day.hook.calls] == [
        ("finished", "done", "EXECUTION_COMPLETED"),
        ("attempt", "try", "EXECUTION_COMPLETED"),
        ("finished", "end", "CLIMB_CONCLUDED"),
    ]


def test_a_browser_finds_the_jobs_log_and_the_climbs_report(day, browser):
    sign_in(browser, day.gateway)
    rows = [row.text for row in browser.find_elements(By.CSS_SELECTOR, "#climbs tbody tr")]
    assert len(rows) == 1 and rows[0].startswith("study closed"), browser.find_element(
        By.TAG_NAME, "body"
    ).text
    assert "CLIMB" not in browser.find_element(By.ID, "verdicts").text
    browser.find_element(By.LINK_TEXT, "done").click()
    assert browser.find_element(By.CSS_SELECTOR, "#stdout pre").text == "HELLO"
    assert "ssh-ed25519 SHA256:" in browser.find_element(By.ID, "facts").text
    for job_id in ("study", "try", "end"):
        browser.get(f"{day.gateway.url}/jobs/{job_id}")
        assert browser.find_element(By.LINK_TEXT, "study report")
    browser.find_element(By.LINK_TEXT, "Climbs").click()
    browser.find_element(By.LINK_TEXT, "study").click()
    assert "Some rule labels these points" in browser.find_element(By.TAG_NAME, "body").text
    browser.find_element(By.CSS_SELECTOR, "#scores a circle").click()
    assert "#0, accepted, score" in browser.find_element(By.ID, "facts").text
    assert browser.get_log("browser") == []


def test_schemathesis_finds_no_crash_and_no_answer_outside_the_description(day, shared, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(FUZZING)
    result = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{day.gateway.url}/openapi.json"),
            *(
                "--url",
                day.gateway.url,
                "--header",
                f"Authorization: Bearer {day.gateway.token('operator', 'fuzzer')}",
            ),
            *("--seed", "1", "--max-examples", "10", "--phases", "coverage,fuzzing", "--checks", "all"),
            # A schema cannot say which routes exist, or which bytes are a receipt.
            *("--exclude-checks", "positive_data_acceptance", "--no-color"),
        ],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"Tested: (\d+)", result.stdout)[1]) > 20
    assert "fuzzer queued the" in day.gateway.log()
    assert "Traceback" not in day.gateway.log()
    assert list(shared.home.queue.glob(".upload-*")) == []
