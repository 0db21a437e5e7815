"""`config/tokens.toml`: who may call the gateway. Only a digest of each token is kept.

A token is 256 random bits, so a plain SHA-256 cannot be searched, and the file need not be secret.
"""

import errno
import hmac
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import tomli_w
from pydantic import Field, model_validator

from appliance.client.local.transport import LocalTransport
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.model import (
    Digest,
    Model,
    Name,
    SchemaVersion,
    Time,
    added_later,
    format_time,
    parse_time,
    require_name,
)
from appliance.gateway.settings import read_config
from appliance.home.config import editing, write_config
from appliance.home.layout import Home

Role = Literal["agent", "operator", "viewer"]

_FILE = "tokens.toml"
_LONGEST = timedelta(days=36_500)


class Token(Model):
    name: Name
    role: Role
    digest: Digest
    issued_at: Time
    # The routes on which it may submit. None listed means all.
    routes: list[Name] = added_later([])
    expires_at: Time | None = added_later()

    @model_validator(mode="after")
    def _only_an_agent_has_routes(self) -> Self:
        if self.routes and self.role != "agent":
            raise ValueError(
                f"only an agent's token can be limited to routes, and this one's role is {self.role}"
            )
        return self

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and parse_time(self.expires_at) <= datetime.now(UTC)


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


def require_routes(home: Home, routes: Sequence[str]) -> None:
    """Refuse a route that the home lacks, since a token that is limited to it could submit nothing."""
    known = sorted(LocalTransport(home).identity().routes) if routes else []
    if unknown := [route for route in routes if route not in known]:
        raise Refusal(
            Code.ROUTE_UNKNOWN, f"there is no route {unknown[0][:80]!r}. Routes: {', '.join(known) or 'none'}"
        )


def add_token(
    home: Home, name: str, role: Role, routes: Sequence[str] = (), seconds: int | None = None
) -> str:
    """Issue a token, which ends after `seconds` if given. This is the only time that it can be read."""
    secret, now = "appliance_" + secrets.token_urlsafe(32), datetime.now(UTC)
    if seconds is not None and not 0 < seconds <= _LONGEST.total_seconds():
        raise ApplianceError(f"a token can last from 1 second to {_LONGEST.days} days, or else have no end")
    fields = {
        "name": require_name(name),
        "role": role,
        "digest": digest_bytes(secret.encode()),
        "issued_at": format_time(now, "seconds"),
        "routes": sorted(set(map(require_name, routes))),
        "expires_at": format_time(now + timedelta(seconds=seconds), "seconds") if seconds else None,
    }
    try:
        token = Token.parse(fields)
    except ValueError as error:
        raise ApplianceError(str(error)) from None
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
