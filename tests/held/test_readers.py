"""Who can read the encrypted copy, with ssh-keygen as the judge of who could sign."""

import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pyrage
import pytest

from appliance.admin import signers
from appliance.core.receipt import NAMESPACE, unarmour
from appliance.trust.keygen import is_revoked, verify
from appliance.trust.readers import could_sign, parse_readers
from appliance.trust.signers import parse_allowed_signers
from appliance.worker.record import encryption
from appliance.worker.record.encryption import EncryptedCopies
from tests.support.home import eventually, make_key, signature
from tests.support.private import MARKER, READ, add_private_route, run_held

NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)
LINES = {
    "operator": True,
    "guest,oper*": True,
    '"?perator,guest"': True,
    "*,!operator": False,
    "Operator": False,
    "[o]perator": False,
    "operator cert-authority": False,
    'operator namespaces="git"': False,
    'operator NAMESPACES="git,appliance-*"': True,
    'operator namespaces="*,!appliance-receipt"': False,
    'operator namespaces="cert-authority,appliance-receipt"': True,
    'operator namespaces="git",namespaces="*"': False,
    'operator valid-after="20300131120000Z"': True,
    'operator valid-after="20300131120001Z"': False,
    'operator valid-before="203001311200"': True,
    'operator valid-before="20300131"': False,
}


def public(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


def can_read(appliance, job_id, key):
    """None while there is no copy."""
    identity = pyrage.ssh.Identity.from_buffer(key.read_bytes()) if isinstance(key, Path) else key
    try:
        return MARKER.encode() in pyrage.decrypt(
            appliance.home.job(job_id).encrypted.read_bytes(), [identity]
        )
    except FileNotFoundError:
        return None
    except pyrage.DecryptError:
        return False


def test_a_key_is_a_reader_exactly_when_it_could_sign(tmp_path):
    key = make_key(tmp_path / "key")
    (blob,) = unarmour(signature({}, key).decode())
    for start, expected in LINES.items():
        allowed = parse_allowed_signers(f"{start} {public(key)}".encode())
        signs = verify(b"{}", blob, allowed.clean, b"", "operator", NAMESPACE, NOON)[0] is not None
        assert (could_sign(allowed.lines[0], "operator", NOON), signs) == (expected, expected), start


def test_a_key_is_revoked_by_a_list_or_by_a_krl(tmp_path):
    gone, kept = make_key(tmp_path / "gone"), make_key(tmp_path / "kept")
    subprocess.run(["ssh-keygen", "-q", "-k", "-f", tmp_path / "krl", f"{gone}.pub"], check=True)
    for revoked in ((tmp_path / "krl").read_bytes(), Path(f"{gone}.pub").read_bytes()):
        assert [is_revoked(public(key), revoked) for key in (gone, kept)] == [True, False]


def test_the_list_of_readers_is_read_as_people_save_it(tmp_path):
    identity, key = pyrage.x25519.Identity.generate(), make_key(tmp_path / "key")
    saved = f"\ufeff# readers\r\n\r\n  {identity.to_public()} # a laptop\r\n{public(key)} a comment"
    assert parse_readers(saved.encode()) == (str(identity.to_public()), public(key))
    for wrong in (str(identity), "age1nonsense", public(make_key(tmp_path / "curve", "ecdsa"))):
        with pytest.raises(ValueError, match="line 2") as raised:
            parse_readers(f"\n{wrong}".encode())
        assert str(identity) not in str(raised.value)


@pytest.mark.engine
def test_the_copy_is_replaced_when_the_readers_change_or_it_is_damaged(private):
    first, identity = private.add_signer("first"), pyrage.x25519.Identity.generate()
    job_id = run_held(private)
    assert (can_read(private, job_id, first), can_read(private, job_id, identity)) == (True, False)

    private.home.readers.write_text(f"{identity.to_public()}\n{public(first)}\n")
    eventually(lambda: can_read(private, job_id, identity))
    signers.revoke(private.home, signers.read_keys(public(first).encode(), "first"))
    eventually(lambda: can_read(private, job_id, first) is False)
    private.home.readers.unlink()
    eventually(lambda: can_read(private, job_id, identity) is False)
    private.home.job(job_id).encrypted.write_bytes(b"damaged")
    eventually(lambda: can_read(private, job_id, private.key))


@pytest.mark.engine
def test_the_copy_shows_only_a_power_of_two(private):
    identity = pyrage.ssh.Identity.from_buffer(private.key.read_bytes())
    for written, size in (0, 64 << 10), (40_000, 64 << 10), (70_000, 128 << 10):
        job_id = run_held(private, READ + f"print('x' * {written})")
        assert len(pyrage.decrypt(private.home.job(job_id).encrypted.read_bytes(), [identity])) == size


@pytest.mark.engine
def test_with_no_usable_reader_a_job_is_refused_unspent_and_no_copy_is_left(appliance):
    add_private_route(appliance)
    earlier, curve = run_held(appliance), appliance.add_signer("curve", "ecdsa")
    signers.revoke(appliance.home, signers.read_keys(public(appliance.key).encode(), "operator"))
    fields = appliance.fields(job_id := appliance.submit(route="private"))

    verdict = appliance.present(receipt := appliance.sign(fields, curve))

    assert (verdict.code, verdict.step, appliance.is_spent(fields["nonce"])) == ("NO_USABLE_READER", 7, False)
    eventually(lambda: not appliance.home.job(earlier).encrypted.exists())
    identity = pyrage.x25519.Identity.generate()
    appliance.home.readers.write_text(str(identity.to_public()))
    assert (appliance.present(receipt).job_id, appliance.wait(job_id).held) == (job_id, True)
    eventually(lambda: can_read(appliance, earlier, identity))


@pytest.mark.engine
def test_a_revocation_does_not_wait_behind_copies_that_are_still_to_be_made(private, monkeypatch):
    run_held(private), run_held(private)
    copies, written = EncryptedCopies(private.home), []
    monkeypatch.setattr(encryption, "remove", lambda path: None)
    monkeypatch.setattr(copies, "write", lambda job_id, commitments: written.append(job_id))
    monkeypatch.setattr(copies, "readers", lambda: ["after"] if written else ["before"])
    copies.tend(["before"], lambda: True)
    assert len(written) == 1


@pytest.mark.engine
def test_upkeep_does_not_remove_a_copy_that_arrives_while_it_looks(appliance, monkeypatch):
    add_private_route(appliance)
    copy = appliance.home.job(run_held(appliance)).encrypted
    appliance.stop()
    arriving, copies = copy.rename(copy.with_name("arriving")), EncryptedCopies(appliance.home)

    def remove_late(path, real=encryption.remove):
        arriving.rename(copy)
        real(path)

    monkeypatch.setattr(encryption, "remove", remove_late)
    copies.tend(copies.readers(), lambda: False)
    assert arriving.exists() or copy.exists()


@pytest.mark.engine
def test_a_reader_who_is_removed_loses_every_copy_at_once_and_a_restore_leaves_none_in_reach(appliance):
    add_private_route(appliance)
    recipient, leaving = str(pyrage.x25519.Identity.generate().to_public()), appliance.add_signer("leaving")
    appliance.cli("reader", "add", recipient)
    copy = appliance.home.job(run_held(appliance)).encrypted
    appliance.stop()
    saved = copy.read_bytes()
    for words in (["reader", "remove", recipient], ["signer", "revoke", f"{leaving}.pub"]):
        appliance.cli(*words)
        assert not copy.exists()
        copy.write_bytes(saved)

    appliance.cli("backup", backup := appliance.folder / "backup")
    appliance.cli("restore", backup)
    (set_aside,) = appliance.home.outbox.glob(".replaced-*")
    assert len(list(set_aside.rglob("held.age"))) == 1
    assert (set_aside.stat().st_uid, set_aside.stat().st_mode & 0o777) == (0, 0o700)
