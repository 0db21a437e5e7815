"""Key files as people really save them, given to the real `ssh-keygen`."""

import base64

import pytest

from appliance.admin.signers import read_keys
from appliance.approval.identities import read_identities
from appliance.client.holder import Holder
from appliance.core.codes import ApplianceError
from appliance.trust.keyfile import KeyFault, hints, key_faults
from appliance.trust.signing import sign
from tests.client.unserved import UnservedHome, fingerprint, flat, keygen, public
from tests.support.home import make_key
from tests.support.private import add_private_route, run_held
from tests.trust.keys import SoftwareFido, strings

BOM = b"\xef\xbb\xbf"
# How puttygen 0.78 starts a key. The rest is of no account.
PUTTY = b"PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: none\r\nComment: ada\r\nPublic-Lines: 2\r\n"
SAVED = {
    "no last newline": (bytes.rstrip, [KeyFault.NO_LAST_NEWLINE]),
    "crlf": (lambda data: data.replace(b"\n", b"\r\n"), [KeyFault.CRLF]),
    "bom": (lambda data: BOM + data, [KeyFault.BOM]),
    "notepad": (
        lambda data: BOM + data.replace(b"\n", b"\r\n").rstrip(),
        [KeyFault.BOM, KeyFault.CRLF, KeyFault.NO_LAST_NEWLINE],
    ),
    "blank first line": (lambda data: b"\n" + data, [KeyFault.LAYOUT]),
    "indented": (lambda data: b"  " + data.replace(b"\n", b"\n  "), [KeyFault.LAYOUT]),
    "on one line": (lambda data: data.replace(b"\n", b" "), [KeyFault.LAYOUT]),
}
UNUSABLE = {
    "utf-16": (lambda data: data.decode().encode("utf-16"), [KeyFault.UTF_16]),
    "cut short": (lambda data: data[:200], [KeyFault.NOT_A_KEY]),
    "a line lost": (lambda data: data.replace(data.splitlines(True)[3], b""), [KeyFault.NOT_A_KEY]),
    "empty": (lambda _: b"", [KeyFault.NOT_A_KEY]),
    "putty": (lambda _: PUTTY, [KeyFault.PUTTY]),
}


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "my-key")


def spoil(key, how):
    change, faults = (SAVED | UNUSABLE)[how]
    key.write_bytes(change(key.read_bytes()))
    return [(fault, key) for fault in faults]


def assert_signing_fails_with(key, faults):
    with pytest.raises(ApplianceError) as error:
        sign(b"message", key)
    assert key_faults(key) == faults and str(error.value).endswith(hints(faults))


def test_a_sound_key_has_no_fault(key):
    assert sign(b"message", key) and sign(b"message", public(key))
    assert key_faults(key) == key_faults(public(key)) == []


@pytest.mark.parametrize("given", [lambda key: key, public], ids=["private", "public"])
@pytest.mark.parametrize("how", SAVED | UNUSABLE)
def test_each_way_of_saving_a_key_wrongly_gets_its_own_hint(key, how, given):
    assert_signing_fails_with(given(key), spoil(key, how))


@pytest.mark.parametrize("mode", [0o644, 0o640, 0o602])
def test_loose_permissions_are_named_and_no_passphrase_is_blamed(tmp_path, mode):
    (key := make_key(tmp_path / "key", "ed25519", "-N", "open sesame")).chmod(mode)
    assert_signing_fails_with(key, [(KeyFault.EXPOSED, key)])


def test_a_missing_file_is_named(tmp_path):
    assert_signing_fails_with(tmp_path / "gone", [(KeyFault.UNREADABLE, tmp_path / "gone")])


@pytest.mark.parametrize(("start", "fault"), [(b"", KeyFault.NOT_IN_AGENT), (BOM, KeyFault.BOM)])
def test_a_public_key_alone_needs_an_agent(key, start, fault):
    key.unlink()
    public(key).write_bytes(start + public(key).read_bytes())
    assert_signing_fails_with(public(key), [(fault, public(key))])


def test_another_keys_public_half_is_named(key, tmp_path):
    public(make_key(tmp_path / "other")).replace(public(key))
    assert_signing_fails_with(key, [(KeyFault.OTHER_PUBLIC_HALF, key)])


def test_a_pem_key_with_no_public_half_is_told_how_to_make_one(tmp_path):
    public(key := make_key(tmp_path / "key", "ecdsa", "-m", "PEM")).unlink()
    assert key_faults(key) == [(KeyFault.NEEDS_PUBLIC_HALF, key)]
    public(key).write_text(keygen("-y", "-f", key))
    assert sign(b"message", key) and key_faults(key) == []


def test_a_passphrase_with_no_terminal_is_named(tmp_path):
    unserved, key = UnservedHome(tmp_path), make_key(tmp_path / "locked", "ed25519", "-N", "open sesame")
    result = unserved.run("approve", unserved.submit({"main.py": ""}), "--key", key, "--yes", DISPLAY="")
    assert result.returncode == 1 and flat(hints([(KeyFault.PASSPHRASE, key)])) in flat(result.stderr)


def test_a_fido_key_is_told_from_one_with_a_passphrase(key):
    SoftwareFido(key)
    blob = base64.b64decode(public(key).read_text().split()[1])
    body = base64.b64encode(
        b"openssh-key-v1\0" + strings(b"none", b"none", b"") + b"\0\0\0\1" + strings(blob, b"")
    )
    first, *_, last = key.read_bytes().splitlines()
    key.write_bytes(b"\n".join([first, body, last, b""]))
    assert key_faults(key) == [(KeyFault.HARDWARE, key)]


@pytest.mark.parametrize("how", SAVED)
def test_a_key_that_only_openssh_stumbles_on_still_decrypts_and_holds_grants(key, how):
    spoil(key, how)
    assert read_identities(key) and Holder.load(key).fingerprint == fingerprint(key)


@pytest.mark.parametrize("how", UNUSABLE)
@pytest.mark.parametrize("read", [read_identities, Holder.load])
def test_a_key_that_cannot_decrypt_or_hold_grants_gets_its_hint(key, how, read):
    faults = spoil(key, how)
    with pytest.raises(ApplianceError) as error:
        read(key)
    assert str(error.value).endswith(hints(faults))


def test_puttys_private_key_is_not_taken_for_a_signers_public_one():
    with pytest.raises(ApplianceError, match="puttygen -L"):
        read_keys(PUTTY, "key.ppk")


@pytest.mark.engine
@pytest.mark.parametrize("command", ["approve", "release", "climb start"])
def test_each_command_that_signs_gives_the_hints_and_works_once_they_are_followed(
    appliance, tmp_path, command
):
    (key := tmp_path / "copy").write_bytes(appliance.key.read_bytes().rstrip())
    key.chmod(0o644)
    if command == "climb start":
        appliance.cli("climb", "init", subject := tmp_path / "hinted", "--kind", "exact")
    elif command == "release":
        add_private_route(appliance)
        subject = run_held(appliance)
    else:
        subject = appliance.submit()
    arguments = [*command.split(), subject, "--key", key, "--yes"]

    failed = appliance.cli(*arguments, check=False)

    expected = hints([(KeyFault.EXPOSED, key), (KeyFault.NO_LAST_NEWLINE, key)])
    assert failed.returncode == 1 and flat(expected) in flat(failed.stderr)
    key.write_bytes(key.read_bytes() + b"\n")
    key.chmod(0o600)
    appliance.cli(*arguments)


@pytest.mark.engine
def test_signers_whose_files_have_no_last_newline_can_each_approve(appliance, tmp_path):
    allowed = appliance.home.allowed_signers
    allowed.write_bytes(allowed.read_bytes().rstrip())
    keys = [make_key(tmp_path / name) for name in ("plain", "notepad")]
    for key, start in zip(keys, (b"", BOM), strict=True):
        public(key).write_bytes(start + public(key).read_bytes().rstrip())
        appliance.cli("signer", "add", public(key))
    for key in appliance.key, *keys:
        appliance.cli("approve", job_id := appliance.submit(), "--key", key, "--yes")
        assert appliance.wait(job_id).ok
