"""Why a key did not work, read from its file, since `ssh-keygen` rarely names the cause."""

import base64
import codecs
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path

from appliance.home.bounded import TooLong, read_bounded
from appliance.trust.signers import parse_public_keys
from appliance.trust.sshsig import parse_private_header

MAX_KEY_BYTES = 1 << 20
_ARMOUR = re.compile(rb"-----BEGIN ([A-Z ]*)PRIVATE KEY-----(.*)-----END \1PRIVATE KEY-----", re.DOTALL)


class KeyFault(Enum):
    """Each value is the hint, with a place for the file's path."""

    UNREADABLE = "{key} is missing, or you may not read it"
    NOT_A_KEY = "{key} is not an OpenSSH key, or only part of one"
    PUTTY = "{key} is in PuTTY's format: convert its .ppk with `puttygen FILE.ppk -O private-openssh -o NEW`"
    UTF_16 = "{key} was saved as UTF-16: save it as UTF-8, with no BOM"
    BOM = "{key} starts with a BOM: save it as UTF-8, with no BOM"
    CRLF = "{key} has CRLF line ends: save it with LF"
    NO_LAST_NEWLINE = "{key} has no newline at its end: add one with `echo >> {key}`"
    LAYOUT = "{key} must start with its BEGIN line, and have that and its END line alone and not indented"
    EXPOSED = "others can use {key}: run `chmod 600 {key}`"
    NEEDS_PUBLIC_HALF = "{key} is in PEM form, and needs its .pub: run `ssh-keygen -y -f {key} > {key}.pub`"
    OTHER_PUBLIC_HALF = "{key}.pub is another key's: replace it with `ssh-keygen -y -f {key} > {key}.pub`"
    NOT_IN_AGENT = (
        "{key} is a public key, which signs only if ssh-agent holds its private half: load that with "
        "`ssh-add`, and check that SSH_AUTH_SOCK names the agent (IdentityAgent in ssh's config is not read)"
    )
    PASSPHRASE = (
        "{key} has a passphrase, and the right one was not given. With no terminal to ask on, load the key "
        "with `ssh-add` first"
    )
    HARDWARE = "{key} is a FIDO key: plug in its device, and touch it when it blinks"


def private_half(key: Path) -> Path:
    """The file beside a `.pub` or a certificate that holds its private key, if there is one."""
    beside = key.with_name(key.name.removesuffix(".pub").removesuffix("-cert"))
    return beside if key.suffix == ".pub" and beside.is_file() else key


def _layout_faults(data: bytes) -> Iterator[KeyFault]:
    """OpenSSH reads its own format only with the very bytes that it writes around the key."""
    if data.startswith(codecs.BOM_UTF8):
        yield KeyFault.BOM
    if b"\r\n" in data:
        yield KeyFault.CRLF
    lines = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").split(b"\n")
    begin, end = (b"-----%s OPENSSH PRIVATE KEY-----" % word for word in (b"BEGIN", b"END"))
    if lines[0] != begin or end not in lines:
        yield KeyFault.LAYOUT
    if lines[-1].strip() == end:
        yield KeyFault.NO_LAST_NEWLINE


def _private_faults(key: Path, data: bytes, armour: re.Match[bytes]) -> Iterator[KeyFault]:
    """Raises ValueError if the key inside is damaged."""
    public = key.with_name(f"{key.name}.pub")
    if hasattr(os, "getuid") and (status := key.stat()).st_uid == os.getuid() and status.st_mode & 0o077:
        yield KeyFault.EXPOSED
    if armour[1] != b"OPENSSH ":
        if not public.exists():
            yield KeyFault.NEEDS_PUBLIC_HALF
        if b"ENCRYPTED" in armour[0]:
            yield KeyFault.PASSPHRASE
        return
    yield from _layout_faults(data)
    inside, is_encrypted = parse_private_header(base64.b64decode(armour[2]))
    with suppress(OSError, ValueError):
        if any(
            each.blob != inside.blob for each, _ in parse_public_keys(read_bounded(public, MAX_KEY_BYTES))
        ):
            yield KeyFault.OTHER_PUBLIC_HALF
    if is_encrypted:
        yield KeyFault.PASSPHRASE
    if inside.key_type.startswith("sk-"):
        yield KeyFault.HARDWARE


def _faults_in(key: Path) -> list[KeyFault]:
    try:
        data = read_bounded(key, MAX_KEY_BYTES)
    except OSError:
        return [KeyFault.UNREADABLE]
    except TooLong:
        return [KeyFault.NOT_A_KEY]
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return [KeyFault.UTF_16]
    if b"PuTTY-User-Key-File-" in data or b"---- BEGIN SSH2 PUBLIC KEY" in data:
        return [KeyFault.PUTTY]
    with suppress(ValueError):
        if armour := _ARMOUR.search(data):
            faults = list(_private_faults(key, data, armour))
            # Neither of these is asked for while the file has another fault.
            return [each for each in faults if each not in (KeyFault.PASSPHRASE, KeyFault.HARDWARE)] or faults
        if parse_public_keys(data):
            return [KeyFault.BOM if data.startswith(codecs.BOM_UTF8) else KeyFault.NOT_IN_AGENT]
    return [KeyFault.NOT_A_KEY]


def key_faults(key: Path) -> list[tuple[KeyFault, Path]]:
    """Why `ssh-keygen` may have failed to sign with a key, each with the file at fault.

    A `.pub` or a certificate stands for the private key beside it, if there is one.
    """
    faults = _faults_in(key)
    if faults == [KeyFault.NOT_IN_AGENT]:
        faults = _faults_in(key := private_half(key))
    return [(fault, key) for fault in faults]


def hints(faults: Iterable[tuple[KeyFault, Path]]) -> str:
    """A line for each fault, to follow the first line of an error."""
    return "".join("\n" + fault.value.format(key=shlex.quote(str(key))) for fault, key in faults)


def format_hints(key: Path) -> str:
    """The hints for a key that this process could not load. It minds fewer faults than OpenSSH does."""
    fatal = KeyFault.PUTTY, KeyFault.UTF_16, KeyFault.NOT_A_KEY
    return hints((fault, key) for fault in _faults_in(key) if fault in fatal)
