"""`config/tokens.toml`: who may call the gateway. Only a digest of each token is kept.

A token is 256 random bits, so a plain SHA-256 cannot be searched, and the file need not be secret.
"""

import errno
import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

import tomli_w
from pydantic import Field

from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError
from appliance.core.model import Digest, Model, Name, SchemaVersion, Time, format_time, require_name
from appliance.gateway.settings import read_config
from appliance.home.config import editing, write_config
from appliance.home.layout import Home

Role = Literal["agent", "operator", "viewer"]

_FILE = "tokens.toml"


class Token(Model):
    name: Name
    role: Role
    digest: Digest
    issued_at: Time


class _Tokens(Model):
    schema_version: SchemaVersion
    tokens: list[Token] = Field(default_factory=list)


def list_tokens(home: Home) -> list[Token]:
    return list(read_config(home, _FILE, _Tokens).tokens)


def find_token(home: Home, secret: str) -> Token | None:
    digest = digest_bytes(secret.encode())
    return next((token for token in list_tokens(home) if hmac.compare_digest(token.digest, digest)), None)


@contextmanager
def _editing(home: Home) -> Iterator[list[Token]]:
    """The list, saved afterwards. The lock stops an `add` from writing back a token revoked meanwhile."""
    try:
        with editing(home):
            tokens = list_tokens(home)
            yield tokens
            text = tomli_w.dumps(_Tokens(schema_version=1, tokens=tokens).model_dump())
            write_config(home, home.config / _FILE, text.encode())
    except OSError as error:
        fix = "tokens are issued as root, in a home made by `appliance init`"
        if error.errno == errno.ENOSPC:
            fix = "make room, as with `appliance prune`"
        raise ApplianceError(f"cannot write {home.config / _FILE}: {error.strerror}; {fix}") from None


def add_token(home: Home, name: str, role: Role) -> str:
    """Issue a token. This is the only time that it can be read."""
    secret = "appliance_" + secrets.token_urlsafe(32)
    now = format_time(datetime.now(UTC), "seconds")
    token = Token(name=require_name(name), role=role, digest=digest_bytes(secret.encode()), issued_at=now)
    with _editing(home) as tokens:
        if any(other.name == name for other in tokens):
            raise ApplianceError(f"there is already a token named {name}; revoke it, or choose another name")
        tokens.append(token)
    return secret


def revoke_token(home: Home, name: str) -> None:
    require_name(name)
    with _editing(home) as tokens:
        if all(token.name != name for token in tokens):
            raise ApplianceError(f"there is no token named {name}; `appliance token list` shows them")
        tokens[:] = [token for token in tokens if token.name != name]
