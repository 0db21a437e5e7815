"""An audit's verdict on a signature is that of `ssh-keygen`, also once it has learned to accept the key."""

import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from appliance.core.receipt import NAMESPACE, unarmour
from appliance.evidence import signatures
from appliance.trust import keygen
from appliance.trust.signing import sign
from appliance.trust.sshsig import parse_signature
from tests.support.home import make_key
from tests.support.vectors import VECTORS, needs_vectors

pytestmark = pytest.mark.lengthy

NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)
SSH_KEYGEN = keygen.verify
KINDS = ["ed25519", "ecdsa -b256", "ecdsa -b384", "ecdsa -b521", "rsa -b2048"]


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "key")


@pytest.fixture
def asked(monkeypatch):
    """The messages about which the audit has asked `ssh-keygen`."""
    messages, real = [], keygen.verify
    monkeypatch.setattr(keygen, "verify", lambda *given: messages.append(given[0]) or real(*given))
    return messages


def line(key, options=""):
    return f"operator {options} {Path(f'{key}.pub').read_text()}".encode()


def is_good(message, blob, allowed, revoked=b"", principal="operator", namespace=NAMESPACE, at=NOON):
    """The audit's verdict, which must be that of `ssh-keygen`."""
    question = message, blob, allowed, revoked, principal, namespace, at
    found = signatures.verify(*question)[0]
    assert found == SSH_KEYGEN(*question)[0]
    return found is not None


@pytest.mark.parametrize("kind", KINDS)
def test_ssh_keygen_is_asked_about_a_plain_key_once_and_gives_every_no(tmp_path, asked, kind):
    key = make_key(tmp_path / "key", *kind.split())
    for message in b"1", b"2", b"3", b"4":
        blob = sign(message, key)
        assert is_good(message, blob, line(key))
    assert not is_good(b"5", blob, line(key))
    assert asked == [b"1", b"5"]


@needs_vectors
@pytest.mark.parametrize("name", ["ed25519", "ecdsa", "rsa", "ed25519_sk", "ecdsa_sk", "ecdsa_sk_webauthn"])
def test_opensshs_vectors_get_the_same_verdicts(asked, name):
    folder = VECTORS / "sshsig"
    (blob,) = unarmour((folder / f"{name}.sig").read_text())
    data, allowed = (folder / "signed-data").read_bytes(), line(folder / name)
    found = [is_good(each, blob, allowed, namespace="unittest") for each in (data, data, data + b".")]
    assert found == [True, True, False]
    assert len(asked) == (3 if "_sk" in name else 2)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa -b256", "rsa -b2048"])
def test_a_signature_with_any_byte_changed_gets_the_same_verdict(tmp_path, kind):
    key = make_key(tmp_path / "key", *kind.split())
    blob = sign(b"1", key)
    assert is_good(b"1", blob, line(key))
    step, tried = 1 + len(blob) // 250, 0
    for at in range(0, len(blob), step):
        changed = blob[:at] + bytes([blob[at] ^ 0x80]) + blob[at + 1 :]
        try:
            parse_signature(changed)
        except ValueError:
            continue  # Every caller refuses these first.
        assert not is_good(b"1", changed, line(key))
        tried += 1
    assert tried > 64


def test_a_signature_that_names_another_hash_than_it_used_is_refused(key):
    blob = sign(b"1", key)
    assert is_good(b"1", blob, line(key))
    assert not is_good(b"1", blob.replace(b"sha512", b"sha256"), line(key))


def test_an_accepted_key_is_not_accepted_on_other_terms(tmp_path, key):
    blob, other = sign(b"1", key), make_key(tmp_path / "other")
    subprocess.run(["ssh-keygen", "-q", "-k", "-f", tmp_path / "krl", f"{key}.pub"], check=True)
    assert is_good(b"1", blob, line(key))
    for revoked in Path(f"{key}.pub"), tmp_path / "krl":
        assert not is_good(b"1", blob, line(key), revoked.read_bytes())
    assert not is_good(b"1", blob, line(other))
    assert not is_good(b"1", sign(b"1", other), line(key))
    assert not is_good(b"1", blob, line(key), principal="agent")
    assert not is_good(b"1", blob, line(key), namespace="appliance-grant")
    assert not is_good(b"1", blob, line(key), at=NOON.replace(year=1960))


def test_a_key_counts_only_within_each_of_its_periods(key):
    allowed = line(key, 'valid-after="20300131120000Z",valid-before="20300131120010"')
    allowed += line(key, 'VALID-AFTER="20300131120020Z"')
    good = {5: True, 30: True, 0: True, 10: True, 10.9: True, 20: True}
    bad = {-1: False, -0.1: False, 11: False, 15: False, 19.9: False}
    blob = sign(b"1", key)
    for seconds, expected in (good | bad).items():
        assert is_good(b"1", blob, allowed, at=NOON + timedelta(seconds=seconds)) == expected


def test_each_signature_by_a_certificate_goes_to_ssh_keygen(tmp_path, key, asked):
    certified = make_key(tmp_path / "certified")
    terms = "-I", "id", "-n", "operator", "-V", "20300101:20300301"
    subprocess.run(["ssh-keygen", "-q", "-s", key, *terms, f"{certified}.pub"], check=True)
    blob, allowed = sign(b"1", Path(f"{certified}-cert.pub")), line(key, "cert-authority")
    found = [is_good(b"1", blob, allowed, at=NOON + timedelta(days=days)) for days in (0, 1, 60)]
    assert (found, len(asked)) == ([True, True, False], 3)
