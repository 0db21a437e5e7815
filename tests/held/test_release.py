"""`release` as an operator uses it, and what the agent then gets."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pyrage
import pytest

from appliance.client import ApplianceError, IdTaken, NotFound, SubmitWarning, TimedOut
from tests.support.folders import contents
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, eventually, make_key
from tests.support.private import (
    MARKER,
    READ,
    TABLE,
    add_private_route,
    leaks,
    published_results,
    run_held,
)
from tests.survival.faulty import verify

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def gateway(private):
    with Gateway(private.home) as made:
        yield made


@pytest.fixture(params=["home", "url"])
def place(request, gateway):
    """The environments in which the operator and the agent run their commands."""
    if request.param == "home":
        return {}, {}
    return [
        {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token(role)}
        for role in ("operator", "agent")
    ]


def release(appliance, *words, key=None, **options):
    return appliance.cli("release", *words, "--key", key or appliance.key, **options)


def on_a_terminal(appliance, words, *dialogue):
    """Run the command on a terminal of its own, typing each answer once its question has been asked."""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *COMMAND, *map(str, words)]
    process = subprocess.Popen(
        command, env=appliance.environment(), stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    screen = b""
    with open(ours, "r+b", buffering=0) as terminal:
        for question, answer in dialogue:
            start = len(screen)
            while question.encode() not in screen[start:]:
                screen += terminal.read(1 << 16)
            terminal.write(f"{answer}\n".encode())
        with suppress(OSError):
            while chunk := terminal.read(1 << 16):
                screen += chunk
    return process.wait(60), screen.decode()


def test_the_agent_gets_the_table_and_not_the_rows_beside_it(private, place, tmp_path):
    operator, agent = place
    job_id = run_held(private, submitter="agent")
    listed = map(json.loads, private.cli("pending", "--json", env=operator).stdout.splitlines())
    assert (job_id, "release", "private") in [(each["id"], each["kind"], each["route"]) for each in listed]
    held = json.loads(private.cli("status", "--json", env=operator).stdout)["held"]
    for words in (["fetch", job_id, "--out", tmp_path / "early"], ["logs", job_id]):
        assert private.cli(*words, env=agent, check=False).returncode == 1
    waiting = subprocess.Popen(
        [*COMMAND, "wait", job_id, "--json"],
        env=private.environment(agent),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert json.loads(waiting.stdout.readline())["held"] is True
    assert f"appliance release {job_id}".encode() in waiting.stderr.readline()

    done = release(private, job_id, "--file", "table.csv", "--yes", env=operator)

    assert done.stdout == f"{job_id} released\n"
    assert TABLE.strip() in done.stderr and MARKER not in done.stderr
    assert b"output/table.csv" in waiting.communicate(timeout=60)[1] and waiting.returncode == 0
    private.cli("fetch", job_id, "--out", tmp_path / "got", env=agent)
    assert {str(path): data for path, data in contents(tmp_path / "got").items()} == {
        "output/table.csv": TABLE.encode()
    }
    assert private.client.status().held == held - 1
    assert leaks(private.home) == []
    assert b"rows.csv" not in private.home.entries.read_bytes()


def test_no_reference_brings_a_file_that_is_held_or_shows_its_name(private, gateway):
    job_id = run_held(private, submitter="agent")
    release(private, job_id, "--file", "table.csv", "--yes")
    eventually(lambda: private.client.state(job_id).releases)
    held = ("rows.csv", "output/rows.csv", "stderr", "held.age", "../../../state/results", "job.json")
    for role in ("agent", "operator"):
        http = gateway.http(role)
        for path in held:
            reply = http.post("/jobs?route=python", files={"from": (None, f"{job_id}:{path}")})
            assert (reply.status_code, reply.json()["detail"].endswith("It has output/table.csv")) == (
                404,
                True,
            )
        later = http.post("/jobs?route=python", files={"from": (None, f"{job_id}\n{job_id}:output")}).json()
        assert [file.path for file in private.client.job(later["id"]).files] == [
            f"from/{job_id}/output/table.csv"
        ]
    assert leaks(private.home) == [] and MARKER not in gateway.log()


def test_a_job_may_have_several_releases_and_a_later_job_gets_only_what_is_released(private):
    job_id = run_held(private)
    with pytest.raises(ApplianceError):
        private.submit(from_jobs=[job_id])
    release(private, job_id, "--file", "output/table.csv", "--yes")
    release(private, job_id, "--file", "stdout", "--file", "outcome.json", "--yes")
    assert release(private, job_id, "--file", "stdout", "--yes", check=False).returncode == 1

    state = private.client.state(job_id)
    assert [len(each.released.files) for each in state.releases] == [1, 2]
    assert private.cli("logs", job_id).stdout == "counted 1\n"
    with pytest.raises(NotFound, match="held"):
        private.client.read_bytes(job_id, "stderr")
    assert json.loads(private.client.read_bytes(job_id, "outcome.json"))["exit_code"] == 0
    with pytest.warns(SubmitWarning):
        later = private.client.job(private.submit(from_jobs=[job_id]))
    brought = {file.path.removeprefix(f"from/{job_id}/") for file in later.files} - {"main.py"}
    assert brought == {"outcome.json", "output/table.csv", "stdout"}
    assert verify(private.home.root).releases >= 2


def test_a_rejection_tells_the_agent_why_and_blocks_no_later_release(private, place):
    operator, agent = place
    job_id = run_held(private, submitter="agent")
    with pytest.raises(TimedOut):
        private.client.wait_for_release(job_id, 0)
    assert private.cli("wait", job_id, "--verdict-only", env=agent).returncode == 0
    assert private.cli("wait", job_id, "--timeout", "0.2", env=agent, check=False).returncode == 1

    assert (
        private.cli("reject", job_id, "--reason", "it has rows", env=operator).stdout
        == f"{job_id} rejected\n"
    )

    waited = private.cli("wait", job_id, env=agent, check=False)
    assert waited.returncode == 1 and "it has rows" in waited.stderr
    private.await_checkpoint()
    assert job_id not in [each.id for each in private.client.pending()]
    release(private, job_id, "--file", "table.csv", "--yes", env=operator)
    state = private.client.wait_for_release(job_id, 0)
    assert ([file.path for file in state.results], state.rejection.code) == (
        ["output/table.csv"],
        "JOB_REJECTED",
    )


def test_a_rejection_from_before_the_run_does_not_stand_for_its_results(private):
    private.cli("reject", job_id := private.submit("", route="private"), "--reason", "no")
    private.approve(job_id)
    state = eventually(lambda: (found := private.client.state(job_id)).phase == "finished" and found)
    assert (state.waits_for, state.rejection) == ("person", None)


def test_two_signers_each_read_the_files_before_any_is_published(private, place, tmp_path):
    operator, _ = place
    second = private.add_signer(f"second-{len(operator)}", "rsa")
    add_private_route(private, route := f"twice-{len(operator)}", signers=2)
    job_id, receipt = run_held(private, route=route, keys=[private.key, second]), tmp_path / "first"
    alone = release(private, job_id, "--yes", env=operator, check=False)
    assert alone.returncode == 1 and "NOT_ENOUGH_SIGNERS" in alone.stderr

    release(private, job_id, "--file", "table.csv", "--yes", "--out", receipt, env=operator)

    assert b"table" not in receipt.read_bytes()
    assert "NOT_ENOUGH_SIGNERS" in private.cli("drop", receipt, env=operator, check=False).stderr
    assert "NOT_ENOUGH_SIGNERS" in release(private, "--receipt", receipt, "--yes", check=False).stderr
    assert published_results(private.home, job_id) == {}
    done = release(private, "--receipt", receipt, "--yes", key=second, env=operator)
    assert TABLE.strip() in done.stderr
    assert published_results(private.home, job_id) == {"output/table.csv": TABLE.encode()}
    assert len(private.client.state(job_id).releases[0].signers) == 2


def test_the_review_spells_out_what_a_terminal_would_obey_and_saves_what_it_cannot_show(private, tmp_path):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(2000)
    code = f"print('a\\x1b[2Jb\\u202e'); open('plot.png', 'wb').write({picture!r}); open('x\\ny', 'w')"
    job_id, saved = run_held(private, code), tmp_path / "saved"

    review = release(private, job_id, "--no-sign", "--save", saved).stderr

    assert r"! a\x1b[2Jb\u202e" in review and "\x1b" not in review and "\ny" not in review
    assert (saved / "output/plot.png").read_bytes() == picture
    assert saved.stat().st_mode & 0o777 == 0o700
    assert release(private, job_id, "--no-sign", "--save", saved, check=False).returncode == 1
    assert published_results(private.home, job_id) == {}


def test_on_a_terminal_it_asks_and_the_default_is_no(private, tmp_path):
    job_id = run_held(private)
    words = ["release", job_id, "--key", private.key, "--file", "table.csv"]
    assert private.cli(*words, check=False).returncode == 2
    assert on_a_terminal(private, words, ("[r]eject:", ""))[0] == 1
    assert published_results(private.home, job_id) == {}

    dialogue = [("[r]eject:", "s"), ("held files:", tmp_path / "saved"), ("[r]eject:", "y")]
    assert on_a_terminal(private, words, *dialogue)[0] == 0
    assert (tmp_path / "saved/output/rows.csv").read_text() == MARKER
    assert list(published_results(private.home, job_id)) == ["output/table.csv"]


def test_a_key_with_a_passphrase_decrypts(private):
    key = private.add_signer("locked")
    subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "open sesame", "-f", key], check=True)
    words = ["release", run_held(private), "--key", key, "--no-sign"]
    status, screen = on_a_terminal(private, words, ("Passphrase", "open sesame"))
    assert status == 0 and MARKER in screen
    status, screen = on_a_terminal(private, words, ("Passphrase", "wrong"))
    assert status == 1 and "Traceback" not in screen


def test_a_key_that_can_only_sign_releases_with_an_age_identity(private, tmp_path):
    key, identity = private.add_signer("curve", "ecdsa"), pyrage.x25519.Identity.generate()
    private.home.readers.write_text(f"{identity.to_public()}\n")
    (tmp_path / "age").write_text(f"\ufeff# created today\r\n{identity}\r\n")
    job_id = run_held(private)
    assert "--identity" in release(private, job_id, "--yes", key=key, check=False).stderr
    release(private, job_id, "--file", "stdout", "--yes", "--identity", tmp_path / "age", key=key)
    assert list(published_results(private.home, job_id)) == ["stdout"]


def test_a_mistake_gets_its_cause_and_releases_nothing(private, tmp_path):
    job_id, public = run_held(private), private.run().job_id
    for words, cause in (
        ([job_id, "--file", "tabel.csv"], "output/table.csv"),
        ([job_id, "--file", ""], "output/table.csv"),
        ([job_id, "--file", "/"], "output/table.csv"),
        ([public], "NO_HELD_RESULTS"),
        ([private.submit(route="private")], "NO_HELD_RESULTS"),
        ([job_id, "--identity", make_key(tmp_path / "stranger")], "reader list"),
    ):
        failed = release(private, *words, "--yes", check=False)
        assert failed.returncode == 1 and cause in failed.stderr, failed.stderr
    assert (
        "appliance release"
        in private.cli("approve", job_id, "--key", private.key, "--yes", check=False).stderr
    )
    assert published_results(private.home, job_id) == {}


def test_the_most_files_fit_in_one_release_and_more_are_refused(private):
    code = READ + "os.mkdir('many')\nfor n in range(3000): open(f'many/{n}', 'w').write(str(n))"
    job_id = run_held(private, code)
    assert "3003 files" in release(private, job_id, "--yes", check=False).stderr
    release(private, job_id, "--file", "many/", "--yes")
    assert len(published_results(private.home, job_id)) == 3000


def test_saved_files_are_not_obeyed_by_git(private, tmp_path):
    code = """
import os
for repository in ("/output/a/.git", "/output/b"):
    for part in ("objects", "refs"):
        os.makedirs(f"{repository}/{part}")
        open(f"{repository}/{part}/x", "w")
    open(f"{repository}/HEAD", "w").write("ref: refs/heads/main\\n")
    open(f"{repository}/config", "w").write("[user]\\nname = job")
open("/output/b/_HEAD", "w").write("another file")
"""
    job_id, saved = run_held(private, code), tmp_path / "saved"
    release(private, job_id, "--no-sign", "--save", saved)
    for folder in ("a", "b"):
        asked = subprocess.run(
            ["git", "rev-parse", "--git-dir"], cwd=saved / "output" / folder, capture_output=True
        )
        assert asked.returncode == 128
    assert (saved / "output/b/__HEAD").read_text() == "another file"
    assert (saved / "output/a/_.git/config").exists()


def test_revoking_a_signer_names_the_readers_that_are_left(private):
    recipient = str(pyrage.x25519.Identity.generate().to_public())
    private.cli("reader", "add", recipient)
    assert (
        recipient in private.cli("signer", "revoke", f"{private.add_signer('leaving', 'ecdsa')}.pub").stderr
    )


def test_a_retry_under_another_agent_s_id_is_refused_as_taken(private, gateway):
    job_id = run_held(private, submitter="someone-else")
    with pytest.raises(IdTaken):
        gateway.client("agent").submit("private", id=job_id, retry=True)
