"""`init`, `signer`, `dataset` and `cancel`."""

import os
import subprocess

import pytest

from appliance.home.layout import Home
from appliance.trust.root import read_trust_root
from tests.breaker.signed_job import public
from tests.support.home import make_key, write_files


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "new")


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "key")


def test_init_gives_root_the_config_and_the_worker_the_rest_whatever_the_umask(home, key, succeeds):
    os.umask(0o077)
    succeeds(home, "init", "--signer", f"{key}.pub", "--worker", "1234:5678")

    found = {path.name: (path.stat().st_uid, path.stat().st_mode & 0o7777) for path in home.root.iterdir()}
    assert found == {
        "config": (0, 0o755),
        "queue": (1234, 0o3777),
        "inbox": (1234, 0o2770),
        "outbox": (1234, 0o755),
        "state": (1234, 0o700),
    }
    assert {path.stat().st_uid for part in (home.state, home.outbox) for path in part.rglob("*")} == {1234}
    assert len(read_trust_root(home).allowed.lines) == 1


def test_init_again_keeps_the_identity_and_never_replaces_a_lost_ledger(home, key, succeeds):
    succeeds(home, "init")
    identity = home.identity.read_bytes()
    home.ledger.unlink()

    for _ in range(2):
        succeeds(home, "init", "--signer", f"{key}.pub")

    assert (home.identity.read_bytes(), home.ledger.exists()) == (identity, False)
    assert home.allowed_signers.read_text() == f"operator {public(key)}"


BAD_KEYS = {
    "private key; give the .pub": lambda key: key.read_bytes(),
    "holds no public key": lambda key: b"\n",
    "line 2: the key cannot be read": lambda key: f"\n{public(key)[:40]}".encode(),
    "save it as UTF-8": lambda key: public(key).encode("utf-16"),
    "1024 bits": lambda key: public(make_key(key.with_name("weak"), "rsa", "-b1024")).encode(),
    "ssh-keygen -i": lambda key: subprocess.check_output(["ssh-keygen", "-e", "-f", key]),
}


@pytest.mark.parametrize("cause", BAD_KEYS)
def test_init_with_a_bad_key_names_the_cause_and_makes_nothing(home, key, fails, tmp_path, cause):
    (given := tmp_path / "given.pub").write_bytes(BAD_KEYS[cause](key))
    assert cause in fails(home, "init", "--signer", given)
    assert not home.root.exists()


def test_init_refuses_a_place_that_others_could_change(home, fails, tmp_path):
    tmp_path.chmod(0o777)
    assert f"{tmp_path} can be written by others" in fails(home, "init")
    assert not home.ledger.exists()


@pytest.mark.parametrize("words", ["pause", "serve", "check", "cancel x", "signer list", "route update x"])
def test_a_command_on_a_folder_that_is_no_home_says_how_to_make_one(home, fails, words):
    assert "appliance init" in fails(home, *words.split())


@pytest.mark.engine
def test_the_admins_commands_ask_for_root(idle, fails, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "sudo" in fails(idle.home, "pause")
    assert not idle.home.pause_marker.exists()


@pytest.mark.engine
def test_a_key_approves_from_when_it_is_added_until_it_is_revoked(
    idle, key, command, succeeds, fails, tmp_path
):
    (receipt := tmp_path / "receipt").write_bytes(
        idle.sign(idle.fields(idle.submit(), audience="other"), key)
    )
    (saved := tmp_path / "windows.pub").write_text("\ufeff" + public(key), newline="\r\n")
    idle.home.allowed_signers.write_text(idle.home.allowed_signers.read_text().strip())

    def check():
        return command(idle.home, "check", receipt)[1]

    assert "not in allowed_signers" in check()
    succeeds(idle.home, "signer", "add", saved)
    assert "at step 5" in check()
    succeeds(idle.home, "signer", "revoke", saved)
    assert "revoked in revoked_keys" in check()
    listed = succeeds(idle.home, "signer", "list").splitlines()
    assert [line.endswith("REVOKED") for line in listed] == [False, True]
    assert "revoked_keys" in fails(idle.home, "signer", "add", saved)


@pytest.mark.engine
def test_a_key_that_is_listed_only_for_another_principal_can_be_added(idle, key, succeeds):
    idle.home.allowed_signers.write_text(f"guest {public(key)}")
    succeeds(idle.home, "signer", "add", f"{key}.pub")
    assert idle.home.allowed_signers.read_text() == f"guest {public(key)}operator {public(key)}"


@pytest.mark.engine
def test_a_data_set_keeps_its_content_and_its_seal(idle, succeeds, fails, tmp_path):
    home, first = idle.home, write_files(tmp_path / "first", {"a/b": "1"})
    digest = succeeds(home, "dataset", "add", "one", first)
    assert succeeds(home, "dataset", "add", "one", first) == digest
    assert "one, which is open" in fails(home, "dataset", "add", "two", first, "--sealed")
    write_files(first, {"a/b": "2"})
    assert "already a different data set" in fails(home, "dataset", "add", "one", first)
    (first / "link").symlink_to("a")
    assert "'link' is a link" in fails(home, "dataset", "add", "two", first)
    assert "holds no files" in fails(home, "dataset", "add", "two", write_files(tmp_path / "empty", {}))
    assert "not a valid id or name" in fails(home, "dataset", "add", "../two", first)

    assert succeeds(home, "dataset", "list").split() == ["one", digest.strip(), "private"]
    assert [path.name for path in home.datasets.iterdir()] == ["one"]
    assert (home.datasets / "one/files/a/b").read_text() == "1"


@pytest.mark.engine
def test_a_job_cancelled_in_the_queue_is_answered_and_never_runs(appliance, succeeds, fails):
    fields = appliance.fields(job_id := appliance.submit())
    succeeds(appliance.home, "cancel", job_id)

    assert appliance.wait(job_id).code == "JOB_CANCELLED"
    assert appliance.present(appliance.sign(fields)).code == "JOB_CANCELLED"
    assert not appliance.is_spent(fields["nonce"])
    assert "no job other" in fails(appliance.home, "cancel", "other")


@pytest.mark.engine
@pytest.mark.parametrize("make", [os.mkdir, lambda path: os.symlink("nowhere", path)], ids=["folder", "link"])
def test_resume_ends_a_pause_whatever_its_marker_is(idle, command, succeeds, make):
    make(idle.home.pause_marker)
    assert command(idle.home, "check")[1].startswith("PAUSED_BLOCKED")
    succeeds(idle.home, "resume")
    assert succeeds(idle.home, "check") == "PARKED: no receipt is waiting\n"


@pytest.mark.engine
def test_check_answers_for_a_waiting_file_that_is_no_receipt_as_the_worker_would(idle, command):
    os.mkfifo(idle.home.inbox / "pipe.receipt")
    assert command(idle.home, "check")[1].startswith(
        "TAMPERED RECEIPT_MALFORMED at step 2: it cannot be read"
    )
