"""`allowed_signers` and `revoked_keys`, read strictly.

`ssh-keygen` silently skips a line that it cannot read, a first line behind a BOM included. So each line is
checked here, and it is given a clean copy.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from appliance.trust.sshsig import PublicKey, check_strength, parse_key

KRL_MAGIC = b"SSHKRL\n\0"

_KEY = r"(?P<type>(?:ssh|ecdsa|sk)-\S+)\s+(?P<key>\S+)(?:\s+(?P<comment>.*))?"
_OPTION = r'(?i:cert-authority|(?:namespaces|valid-after|valid-before)="[^"]*")'
_SIGNER = rf'(?P<principals>"[^"]*"|\S+)\s+(?:(?P<options>{_OPTION}(?:,{_OPTION})*)\s+)?{_KEY}'
_TIME_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True)
class SignerLine:
    number: int
    principals: str
    options: str
    key: PublicKey
    comment: str


@dataclass(frozen=True)
class AllowedSigners:
    lines: tuple[SignerLine, ...]
    clean: bytes


def numbered_lines(data: bytes) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(data.decode("utf-8-sig").splitlines(), 1):
        # A BOM lands in the middle when a saved key is appended to the file.
        line = line.replace("\ufeff", "").strip()
        if line and not line.startswith("#"):
            yield number, line


@contextmanager
def on_line(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None


def _key(match: re.Match[str]) -> PublicKey:
    try:
        blob = base64.b64decode(match["key"], validate=True)
        key = parse_key(blob)
    except ValueError as error:
        raise ValueError(f"the key cannot be read: {error}") from None
    if blob[4 : 4 + int.from_bytes(blob[:4])] != match["type"].encode():
        raise ValueError(f"the key is not of the type {match['type'][:80]!r} that stands before it")
    return key


def option_time(text: str) -> datetime:
    """The time of a `valid-after` or `valid-before`. With no zone it is UTC, as it is for the verifier."""
    digits = text.upper().removesuffix("Z")
    try:
        return datetime.strptime(digits, _TIME_FORMATS[len(digits)]).replace(tzinfo=UTC)
    except (KeyError, ValueError):
        raise ValueError(f"{text[:80]!r} is not a time; write YYYYMMDD[HHMM[SS]]Z") from None


def parse_allowed_signers(data: bytes) -> AllowedSigners:
    """Raises ValueError naming the first line at fault."""
    lines, clean = [], ""
    for number, line in numbered_lines(data):
        with on_line(number):
            match = re.fullmatch(_SIGNER, line)
            if not match and re.fullmatch(_KEY, line):
                raise ValueError("a bare public key; put the principal, such as `operator`, before it")
            if not match:
                raise ValueError("should read PRINCIPAL [OPTIONS] KEY-TYPE KEY, as in ssh-keygen(1)")
            key, options = _key(match), match["options"] or ""
            check_strength(key)
            for text in re.findall(r'(?i)valid-\w+="([^"]*)"', options):
                option_time(text)
        lines.append(SignerLine(number, match["principals"], options, key, match["comment"] or ""))
        clean += " ".join(filter(None, match.group("principals", "options", "type", "key"))) + "\n"
    return AllowedSigners(tuple(lines), clean.encode())


def parse_public_keys(data: bytes) -> list[tuple[PublicKey, str]]:
    """Each key in a `.pub` file or a list of them, with its line. Raises ValueError naming a bad line."""
    keys = []
    for number, line in numbered_lines(data):
        with on_line(number):
            if "PRIVATE KEY" in line:
                raise ValueError("this is a private key; give the .pub file beside it")
            if line.startswith("PuTTY-User-Key-File-"):
                raise ValueError("this is PuTTY's private key; `puttygen -L FILE` prints its public key")
            if line.startswith("---- BEGIN SSH2 PUBLIC KEY"):
                raise ValueError("this is PuTTY's format; convert it with `ssh-keygen -i -f FILE`")
            if not (match := re.fullmatch(_KEY, line)):
                raise ValueError("should be a public key: KEY-TYPE KEY [COMMENT]")
            keys.append((_key(match), " ".join(line.split())))
    return keys


def clean_revoked(data: bytes) -> bytes:
    """`revoked_keys` as `ssh-keygen` needs it: a KRL as it is, or a checked list of public keys."""
    if data.startswith(KRL_MAGIC):
        return data
    return "".join(line + "\n" for _, line in parse_public_keys(data)).encode()
