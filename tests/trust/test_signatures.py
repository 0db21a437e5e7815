"""Which signatures count, by the real ssh-keygen."""

import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.codes import Refusal
from appliance.core.receipt import Receipt, SignedReceipt, unarmour
from appliance.trust.keygen import verify, verify_signers
from appliance.trust.signers import parse_allowed_signers
from appliance.trust.signing import sign
from appliance.trust.sshsig import check_hygiene, parse_signature
from tests.breaker.signed_job import public
from tests.core.samples import FIELDS, MESSAGE
from tests.support.home import make_key
from tests.support.vectors import VECTORS, needs_vectors
from tests.trust.keys import SoftwareFido

NOW = datetime(2030, 1, 31, 9, tzinfo=UTC)
ED25519_ORDER = 2**252 + 27742317777372353535851937790883648493


def signers(*blobs, allowed, revoked=b"", at=NOW):
    signed = SignedReceipt(Receipt.parse(FIELDS), MESSAGE, blobs)
    lines = parse_allowed_signers(allowed.encode())
    return verify_signers(signed, allowed=lines, revoked=revoked, principal="operator", needed=1, at=at)


def keygen(*arguments):
    return subprocess.check_output(["ssh-keygen", "-q", *arguments], text=True)


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("keys") / "key")


@pytest.fixture(scope="module")
def blob(key):
    return sign(MESSAGE, key)


@needs_vectors
@pytest.mark.parametrize("name", ["ed25519", "ecdsa", "rsa", "ed25519_sk", "ecdsa_sk", "ecdsa_sk_webauthn"])
def test_opensshs_vectors_verify_and_do_not_once_the_data_changes(name):
    folder = VECTORS / "sshsig"
    (blob,) = unarmour((folder / f"{name}.sig").read_text())
    data, allowed = (
        (folder / "signed-data").read_bytes(),
        b"operator " + (folder / f"{name}.pub").read_bytes(),
    )
    found = [verify(each, blob, allowed, b"", "operator", "unittest", NOW)[0] for each in (data, data + b".")]

    signature = parse_signature(blob)
    assert found == [signature.fingerprint, None]
    assert (signature.namespace, signature.flags is not None) == ("unittest", "_sk" in name)


@needs_vectors
def test_a_key_type_that_is_not_supported_is_refused_by_name():
    with pytest.raises(ValueError, match=r"mldsa44.*not supported"):
        parse_signature(unarmour((VECTORS / "sshsig/mldsa44-ed25519.sig").read_text())[0])


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa -b256", "ecdsa -b384", "ecdsa -b521", "rsa -b2048"])
def test_each_kind_of_key_is_named_by_the_fingerprint_that_openssh_shows(tmp_path, kind):
    key = make_key(tmp_path / "key", *kind.split())
    (signer,) = signers(sign(MESSAGE, key), allowed=f"operator {public(key)}")
    assert (signer.key_type, signer.fingerprint) == (public(key).split()[0], keygen("-lf", key).split()[1])


@pytest.mark.parametrize(("flags", "counts"), [(0x01, True), (0x05, True), (0x00, False), (0x04, False)])
def test_a_fido_signature_counts_only_with_the_touch_flag(tmp_path, flags, counts):
    fido = SoftwareFido(tmp_path / "fido")
    blob, allowed = fido.sign(MESSAGE, flags), f"operator {public(fido.path)}"
    assert verify(MESSAGE, blob, allowed.encode(), b"", "operator", "appliance-receipt", NOW)[0]
    if counts:
        assert signers(blob, allowed=allowed)[0].key_type == "sk-ssh-ed25519@openssh.com"
    else:
        with pytest.raises(Refusal, match=r"SIGNATURE_INVALID.*not touched"):
            signers(blob, allowed=allowed)
        with pytest.raises(Refusal, match=r"SIGNATURE_INVALID.*does not match"):
            signers(blob[:-5] + b"\1" + blob[-4:], allowed=allowed)


def test_rsa_1024_can_neither_be_listed_nor_sign_through_a_certificate(tmp_path, key):
    weak = make_key(tmp_path / "weak", "rsa", "-b1024")
    with pytest.raises(ValueError, match="line 1: the RSA key has 1024 bits"):
        parse_allowed_signers(f"operator {public(weak)}".encode())
    keygen("-s", key, "-I", "id", "-n", "operator", f"{weak}.pub")
    with pytest.raises(Refusal, match=r"SIGNATURE_INVALID.*1024 bits"):
        signers(sign(MESSAGE, Path(f"{weak}-cert.pub")), allowed=f"operator cert-authority {public(key)}")


def test_ed25519_with_the_groups_order_added_is_refused(key, blob):
    stretched = (int.from_bytes(blob[-32:], "little") + ED25519_ORDER).to_bytes(32, "little")
    with pytest.raises(Refusal, match=r"SIGNATURE_INVALID.*canonical"):
        signers(blob[:-32] + stretched, allowed=f"operator {public(key)}")


@pytest.mark.parametrize("entry", ["serial: 7", "id: alice", "key: {key}"])
def test_a_krl_revokes_one_certificate_and_leaves_the_authoritys_others(tmp_path, key, entry):
    blobs = {}
    for name, serial in ("alice", "7"), ("bob", "8"):
        keygen("-s", key, "-I", name, "-z", serial, "-n", "operator", f"{make_key(tmp_path / name)}.pub")
        blobs[name] = sign(MESSAGE, tmp_path / f"{name}-cert.pub")
    (tmp_path / "entries").write_text(entry.format(key=public(tmp_path / "alice")))
    keygen("-k", "-f", tmp_path / "krl", "-s", f"{key}.pub", tmp_path / "entries")
    trust = {"allowed": f"operator cert-authority {public(key)}", "revoked": (tmp_path / "krl").read_bytes()}

    assert len(signers(blobs["bob"], **trust)) == 1
    with pytest.raises(Refusal, match="revoked in revoked_keys"):
        signers(blobs["alice"], **trust)


@pytest.mark.parametrize("zone", ["", "Z"])
def test_a_keys_last_day_is_in_utc_whatever_the_hosts_zone(key, blob, monkeypatch, zone):
    monkeypatch.setenv("TZ", "XXX-14")
    allowed = f'operator valid-before="203001310930{zone}" {public(key)}'
    assert signers(blob, allowed=allowed)
    with pytest.raises(Refusal, match="line 1"):
        signers(blob, allowed=allowed, at=NOW.replace(hour=10))


def test_files_saved_on_windows_allow_and_revoke_the_same_keys(key, blob):
    allowed = f"\ufeffoperator\t{public(key)}\n# comment\n".replace("\n", " \r\n")
    assert signers(blob, allowed=allowed)
    with pytest.raises(Refusal, match="revoked"):
        signers(blob, allowed=allowed, revoked=f"\ufeff{public(key)}".replace("\n", "\r\n").encode())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{type} {key} comment", "bare public key"),
        ("operator {key}", "should read"),
        ("operator {type} {key:.40}", "cannot be read"),
        ("operator ssh-rsa {key}", "not of the type"),
        ("operator no-touch-required {type} {key}", "should read"),
        ('operator valid-before="2030-01-31" {type} {key}', "not a time"),
    ],
)
def test_a_line_that_ssh_keygen_would_skip_in_silence_is_named(key, line, cause):
    line = line.format(**dict(zip(("type", "key"), public(key).split(), strict=False)))
    with pytest.raises(ValueError, match=f"line 4: .*{cause}"):
        parse_allowed_signers(f"# comment\r\n\r\noperator {public(key)}{line}".encode())


@given(st.integers(0, 200), st.integers(0, 8), st.binary(max_size=8))
def test_any_edit_of_a_signature_is_a_value_error_or_keeps_its_key_as_carried(blob, start, length, inserted):
    edited = blob[:start] + inserted + blob[start + length :]
    with suppress(ValueError):
        check_hygiene(signature := parse_signature(edited))
        assert signature.key.blob in edited
