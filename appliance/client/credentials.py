"""Recognising credentials: well-known files by their names, and private keys and tokens by their content."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum

from appliance.client.login import key_path, saved_tokens

# The end of an absolute path.
_WELL_KNOWN = r"""(?ix) / (
    \.env[^/]* | [^/]+\.env | [._]netrc | \.mcp\.json | \.npmrc | \.pypirc | \.git-credentials | \.pgpass
    | \.my\.cnf | \.s3cfg | \.boto | \.vault-token | \.dockercfg | \.htpasswd | \.terraformrc | \.claude\.json
    | kubeconfig | [^/]+\.(kubeconfig | p12 | pfx | jks | keystore | kdbx | keytab | tfstate(\.backup)?)
    | kaggle\.json | application_default_credentials\.json | credentials\.tfrc\.json | rclone\.conf
    | \.(ssh | aws | azure | gnupg | kube | password-store)(/[^/]+)?
    | \.docker/config\.json | \.config/(gcloud | gh) | \.(cargo | gem)/credentials(\.toml)?
    | \.(cursor | vscode)/mcp\.json | \.codex/(auth\.json | config\.toml) | \.gemini/settings\.json
    | \.claude/(\.credentials | settings\.local)\.json | \.streamlit/secrets\.toml
    | \.?huggingface/(token | stored_tokens)
) \Z"""

# Each form of private key, by words that are quick to search for. A header alone is only a mention.
_KEYS = {
    b" PRIVATE KEY": rb"""(?sx) BEGIN\ [A-Z0-9\ ]{0,30}PRIVATE\ KEY (?:\ BLOCK)? \ ?-{4,5} (?=
        # The next line is base64, however narrowly it is wrapped.
        (?:\s|\\+[nr]){1,80} [A-Za-z0-9+/]{20}
        # Or a full line of it comes soon, after any armour fields and whatever quotes each line.
        | (?: .{0,80}? (?:Proc-Type|Version|Comment): .{0,500}? | .{0,80}? )
          (?=[a-z0-9+/\\]{0,59}[A-Z]) (?=[A-Z0-9+/\\]{0,59}[a-z]) [A-Za-z0-9+/\\]{60}
    )""",
    b"Private-Lines: ": rb"(?s)Private-Lines: \d+\W.{0,40}?[A-Za-z0-9+/\\]{40}",
    b"AGE-SECRET-KEY-": rb"AGE-SECRET-KEY-(?:PQ-)?1[02-9AC-HJ-NP-Z]{58}",
}
_TOKEN_START = b"appliance_"
# 32 random bytes leave only these choices for the last character. An identifier is all in one case.
_TOKEN = rb"appliance_(?=[\w-]{0,42}[A-Z])(?=[\w-]{0,42}[a-z])[\w-]{42}[AEIMQUYcgkosw048](?![\w-])"
# More than any of those patterns spans, and than a holder's key does.
_OVERLAP = 4096
# Where the seed lies in the base64 of an OpenSSH Ed25519 key, whichever program saved it.
_SEED = slice(216, 256)
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


class Secret(IntEnum):
    """What a text holds, the gravest last."""

    NONE = 0
    TOKEN = 1
    KEY = 2
    # The holder's key or the token in use.
    OWN = 3


def is_well_known(path: str) -> bool:
    """Whether an absolute path is that of a file or folder where some program keeps credentials."""
    return re.search(_WELL_KNOWN, path) is not None


def _unwrapped(text: bytes) -> bytes:
    """The letters and digits of some base64, however its lines are wrapped, quoted, escaped or joined."""
    return re.sub(rb"\\+[nr]|[^A-Za-z0-9]", b"", text)


class Scanner:
    """Finds private keys and tokens. Those in use are `token`, `APPLIANCE_TOKEN` and the saved one."""

    def __init__(self, token: str | None = None) -> None:
        in_use = (os.fsencode(each.strip()) for each in (token, os.environ.get("APPLIANCE_TOKEN")) if each)
        self._tokens = [each for each in in_use if each.startswith(_TOKEN_START)] + saved_tokens()
        self._holder = b""
        with suppress(OSError):
            self._holder = _unwrapped(b"".join(key_path().read_bytes().splitlines()[1:])[_SEED])

    def scan(self, chunks: Iterable[bytes]) -> Secret:
        """The gravest secret anywhere in a file."""
        gravest, tail, is_wide = Secret.NONE, b"", None
        for chunk in chunks:
            if is_wide is None:
                is_wide = chunk.startswith(_UTF16_MARKS)
            data = chunk.replace(b"\0", b"") if is_wide else chunk
            border = self._secrets(tail + data[:_OVERLAP]) if tail else ()
            gravest = max((gravest, *border, *self._secrets(data)))
            tail = (tail + data[-_OVERLAP:])[-_OVERLAP:]
        return gravest

    def _secrets(self, data: bytes) -> Iterator[Secret]:
        if _TOKEN_START in data:
            if any(token in data for token in self._tokens):
                yield Secret.OWN
            if re.search(_TOKEN, data):
                yield Secret.TOKEN
        for words, pattern in _KEYS.items():
            for key in re.finditer(pattern, data) if words in data else ():
                is_own = self._holder and self._holder in _unwrapped(data[key.end() : key.end() + _OVERLAP])
                yield Secret.OWN if is_own else Secret.KEY
