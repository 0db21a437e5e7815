"""Requests to a gateway: its token, its errors, its rate limits and its restarts."""

import ipaddress
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import httpx
from socksio import ProtocolError as SocksError

from appliance.client.http import wire
from appliance.client.http.form import Form
from appliance.client.views import IdTaken, NotFound
from appliance.core.codes import ApplianceError, Refusal, Unavailable
from appliance.core.model import Model
from appliance.core.text import printable
from appliance.home.bounded import TooLong, join_bounded

_Reply = TypeVar("_Reply", bound=Model)

# Describing a job means hashing it, and the largest takes minutes on a slow disk.
_SILENCE_SECONDS = 600
# The slowest copy of earlier results that is waited for.
_COPIED_BYTES_PER_SECOND = 1 << 20
_RATE_LIMIT_PATIENCE_SECONDS = 120
_RESTART_PATIENCE_SECONDS = 20
_MAX_REPLY_BYTES = 256 << 20


def _timeout(content: bytes | Form | None) -> httpx.Timeout:
    copying = content.brought_bytes / _COPIED_BYTES_PER_SECOND if isinstance(content, Form) else 0
    return httpx.Timeout(_SILENCE_SECONDS, connect=10, read=_SILENCE_SECONDS + copying)


def _body(response: httpx.Response) -> bytes:
    try:
        return join_bounded(response.iter_raw(), _MAX_REPLY_BYTES)
    except TooLong:
        raise ApplianceError(f"the gateway's reply is longer than {_MAX_REPLY_BYTES} bytes") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"


def _open_pool(address: httpx.URL, token: str) -> httpx.Client:
    # Loading the CA bundle takes longer than most commands do. Plain HTTP never consults it.
    options: dict[str, Any] = {
        "verify": address.scheme == "https",
        "limits": httpx.Limits(max_connections=None),
    }
    try:
        return httpx.Client(
            base_url=str(address).rstrip("/") + wire.API,
            headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
            # Given a transport, httpx reads no proxy variable. A tunnel's near end never needs one.
            transport=httpx.HTTPTransport(**options) if _is_loopback(address.host) else None,
            **options,
        )
    except (ValueError, httpx.InvalidURL):
        # The setting is not quoted, because it may hold a password.
        raise ApplianceError(
            "a proxy setting cannot be used: ALL_PROXY, HTTPS_PROXY and HTTP_PROXY, in either case, take an "
            "http://, https://, socks5:// or socks5h:// address, and NO_PROXY takes hosts. Mend or unset it"
        ) from None


def gateway_url(url: str) -> str:
    """A gateway's address in its one spelling."""
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo or address.query:
        raise ApplianceError(
            "a gateway's URL looks like http://127.0.0.1:8470 or https://HOST, with no password or query"
        )
    return str(address).rstrip("/")


class Connection:
    """Follows no redirect, so the token goes to `url` alone. A rate limit is waited out."""

    outlasts_restart = True

    def __init__(self, url: str, token: str | None, *, is_starting: bool = False) -> None:
        """With `is_starting`, even the first read waits for a gateway that does not answer yet."""
        self.url = gateway_url(url)
        token = (token or "").strip()
        if not token:
            raise ApplianceError("a gateway needs a token: run `appliance login URL`, or set APPLIANCE_TOKEN")
        if not (token.isascii() and token.isprintable()):
            raise ApplianceError("the token holds a character that no token has; copy it again")
        self.token, self._reached = token, is_starting
        self._http = _open_pool(httpx.URL(self.url), token)

    def close(self) -> None:
        self._http.close()

    def _failure(self, response: httpx.Response) -> ApplianceError:
        status = response.status_code
        try:
            problem = wire.Problem.read(_body(response))
        except ValueError:
            detail = f"{self.url} answered with HTTP {status}, and not as a gateway does"
            return Unavailable("gateway", detail) if status >= 500 else ApplianceError(detail)
        detail = printable(problem.detail[:4000])
        if problem.code:
            return Refusal(problem.code, detail)
        if status >= 500:
            return Unavailable("gateway", detail)
        return {404: NotFound, 409: IdTaken}.get(status, ApplianceError)(detail)

    def _send(self, request: httpx.Request) -> httpx.Response:
        """Once the gateway has been reached, a read outlasts its restart. A write is never repeated."""
        is_repeated = self.outlasts_restart and self._reached and request.method == "GET"
        patience = _RESTART_PATIENCE_SECONDS if is_repeated else 0
        give_up = time.monotonic() + patience
        while True:
            try:
                response = self._http.send(request, stream=True)
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                if time.monotonic() >= give_up:
                    raise
            else:
                # A proxy answers 502 while the gateway behind it is down.
                if response.status_code != 502 or time.monotonic() >= give_up:
                    self._reached |= response.is_success
                    return response
                response.close()
            time.sleep(0.25)

    @contextmanager
    def _open(
        self, method: str, path: str, query: dict[str, Any], content: bytes | Form | None = None
    ) -> Iterator[httpx.Response]:
        headers = content.headers if isinstance(content, Form) else None
        params = {name: value for name, value in query.items() if value is not None}
        give_up = time.monotonic() + _RATE_LIMIT_PATIENCE_SECONDS
        try:
            while True:
                request = self._http.build_request(
                    method, path, params=params, content=content, headers=headers, timeout=_timeout(content)
                )
                with closing(self._send(request)) as response:
                    if response.is_success:
                        yield response
                        return
                    failure = self._failure(response)
                delay = response.headers.get("Retry-After", "")[:9]
                if response.status_code != 429 or not delay.isdecimal():
                    raise failure
                if time.monotonic() + int(delay) > give_up:
                    raise Unavailable("gateway", str(failure))
                time.sleep(max(1, int(delay)))
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise Unavailable("gateway", f"cannot reach the gateway at {self.url}: {cause}") from None
        except SocksError:
            raise Unavailable(
                "gateway", f"cannot reach the gateway at {self.url}: the proxy does not answer in SOCKS 5"
            ) from None
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise ApplianceError(f"cannot ask a gateway for that: {error}") from None

    def call(
        self, reply: type[_Reply], path: str, content: bytes | Form | None = None, /, **query: Any
    ) -> _Reply:
        with self._open("GET" if content is None else "POST", path, query, content) as response:
            data = _body(response)
        try:
            return reply.read(data)
        except ValueError:
            raise ApplianceError(f"the reply from {self.url} is not a valid {reply.__name__}") from None

    def whole(self, path: str, /, **query: Any) -> bytes:
        with self._open("GET", path, query) as response:
            return _body(response)

    def chunks(self, path: str, /, **query: Any) -> Iterator[bytes]:
        with self._open("GET", path, query) as response:
            yield from response.iter_raw()

    def lines(self, path: str, /, **query: Any) -> Iterator[bytes]:
        rest = bytearray()
        for chunk in self.chunks(path, **query):
            rest += chunk
            if b"\n" in chunk:
                *lines, rest = rest.split(b"\n")
                yield from map(bytes, lines)
            if len(rest) > _MAX_REPLY_BYTES:
                raise ApplianceError(f"the gateway sent an entry longer than {_MAX_REPLY_BYTES} bytes")
        if rest:
            raise ApplianceError("the gateway's reply ends in the middle of an entry")
