"""Who is calling, and whether they may."""

import base64
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, TypeVar

import anyio
from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from appliance.client.local.transport import LocalTransport
from appliance.gateway.agent_view import AgentView
from appliance.gateway.log_index import LogIndex
from appliance.gateway.owners import Owners
from appliance.gateway.problems import Denied
from appliance.gateway.quota import Quota
from appliance.gateway.rates import Meter
from appliance.gateway.settings import GatewayLimits, read_settings
from appliance.gateway.tokens import Role, Token, find_token
from appliance.gateway.view import OperatorView, View, ViewerView

_T = TypeVar("_T")

_BEARER = {"WWW-Authenticate": "Bearer"}
_BASIC = {"WWW-Authenticate": 'Basic realm="Receipt Appliance: any name, with a token as the password"'}


class Gateway:
    """What all requests share. None of it needs to outlive the process."""

    def __init__(self, local: LocalTransport, is_stopping: Callable[[], bool]) -> None:
        self.home, self.owners = local.home, Owners(local.home)
        self._local, self._index = local, LogIndex(local.home, self.owners)
        # Waits and uploads ask this, and end early rather than hold up a restart.
        self.is_stopping = is_stopping
        self.quota = Quota(local.home.queue)
        self.requests = Meter("requests")
        self.uploads = Meter("uploads")
        self._slow_threads = anyio.CapacityLimiter(4)

    def view_for(self, token: Token) -> View:
        if token.role == "operator":
            return OperatorView(self._local, token.name)
        if token.role == "viewer":
            return ViewerView(self._local, token.name)
        return AgentView(self._local, self.owners, self._index, token)

    async def slowly(self, work: Callable[[], _T]) -> _T:
        """Run work that grows with a job or a climb, on threads that quick requests do not need."""
        return await anyio.to_thread.run_sync(work, limiter=self._slow_threads)


def _require_current(token: Token, challenge: dict[str, str]) -> None:
    if token.has_expired:
        raise Denied(
            401, f"the token {token.name} expired at {token.expires_at}; ask the admin for another", challenge
        )


@dataclass(frozen=True)
class Caller:
    gateway: Gateway
    token: Token
    limits: GatewayLimits
    secret: str
    view: View

    def confirm(self) -> None:
        """For a request that lasts: refuse if the token has been revoked, or has expired, since it began."""
        if find_token(self.gateway.home, self.secret) != self.token:
            raise Denied(401, "the token was revoked during this request", _BEARER)
        _require_current(self.token, _BEARER)

    def require(self, action: str, *roles: Role) -> None:
        if self.token.role not in roles:
            raise Denied(
                403,
                f"the token {self.token.name} has the role {self.token.role}, which cannot {action}; "
                f"that takes the role {' or '.join(roles)}",
            )


def _secret(request: Request, browser: bool) -> str:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() == "basic" and browser:
        try:
            return base64.b64decode(value).decode().partition(":")[2].strip()
        except ValueError:
            return ""
    return ""


@asynccontextmanager
async def _admit(request: Request, *, browser: bool) -> AsyncIterator[Caller]:
    gateway: Gateway = request.app.state.gateway
    home, secret = gateway.home, _secret(request, browser)
    challenge = _BASIC if browser else _BEARER
    if not secret:
        how = "as the password, with any name" if browser else "as `Authorization: Bearer TOKEN`"
        raise Denied(401, f"a token is needed: give it {how}", challenge)
    # On no thread, or made-up tokens would queue for the threads that real ones need.
    if not (token := find_token(home, secret)):
        raise Denied(401, "the token is unknown or revoked; `appliance token add` issues one", challenge)
    _require_current(token, challenge)
    request.state.vouch()
    request.state.token_name = token.name
    limits = read_settings(home).limits
    with gateway.requests.admit(
        token.name, per_minute=limits.requests_per_minute, at_once=limits.open_requests
    ):
        yield Caller(gateway, token, limits, secret, gateway.view_for(token))


async def _api_caller(
    request: Request, _: Annotated[object, Depends(HTTPBearer(scheme_name="token", auto_error=False))]
) -> AsyncIterator[Caller]:
    async with _admit(request, browser=False) as caller:
        yield caller


async def _page_caller(request: Request) -> AsyncIterator[Caller]:
    async with _admit(request, browser=True) as caller:
        yield caller


# A browser adds a Basic password to any request, whichever site asked for it. So only pages, which
# change nothing, accept one.
ApiCaller = Annotated[Caller, Depends(_api_caller)]
PageCaller = Annotated[Caller, Depends(_page_caller)]
