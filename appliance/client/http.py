"""The client for a gateway."""

import ipaddress
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import httpx
from socksio import ProtocolError as SocksError

from appliance.client import frames, wire
from appliance.client.base import Client, poll
from appliance.client.cancellation import await_cancellation
from appliance.client.form import Form
from appliance.client.selection import Selection
from appliance.client.views import (
    ClimbOutline,
    GrantState,
    IdTaken,
    JobState,
    NotFound,
    Pending,
    PublishedFile,
    Status,
)
from appliance.core.codes import ApplianceError, Refusal, Unavailable
from appliance.core.job import Job, Request
from appliance.core.model import Model, require_name
from appliance.core.published import Identity
from appliance.core.text import printable
from appliance.core.verdict import Admission, Record, Verdict
from appliance.home.records import read_record
from appliance.home.tree import Progress

_Reply = TypeVar("_Reply", bound=Model)

# Describing a job means hashing it, and the largest takes minutes on a slow disk.
_TIMEOUT = httpx.Timeout(600, connect=10)
_RATE_LIMIT_PATIENCE_SECONDS = 120
_RESTART_PATIENCE_SECONDS = 20
_MAX_REPLY_BYTES = 256 << 20
_ASK_FIRST_BYTES = 1 << 20
# Proxies commonly refuse a request line of more than 8 KiB.
_QUERY_BYTES = 6000


def _body(response: httpx.Response) -> bytes:
    data = bytearray()
    for chunk in response.iter_raw():
        data += chunk
        if len(data) > _MAX_REPLY_BYTES:
            raise ApplianceError(f"the gateway's reply is longer than {_MAX_REPLY_BYTES} bytes")
    return bytes(data)


def _job(job_id: str, part: str = "") -> str:
    return f"/jobs/{require_name(job_id)}{part}"


def _target(request: Request) -> dict[str, str]:
    return {"route": request.route, "id": request.id, "kind": request.kind}


def _batch(paths: Sequence[str]) -> list[str]:
    """As many of the first paths as fit in one request, and at least one."""
    lengths = itertools.accumulate(len(f"&path={quote(path, safe='', errors='replace')}") for path in paths)
    return list(paths[: max(1, sum(length <= _QUERY_BYTES for length in lengths))])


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
            timeout=_TIMEOUT,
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


class HttpClient(Client):
    """Follows no redirect, so the token goes to `url` alone. A rate limit is waited out."""

    def __init__(self, url: str, token: str | None, *, is_starting: bool = False) -> None:
        self.url = gateway_url(url)
        token = (token or "").strip()
        if not token:
            raise ApplianceError("a gateway needs a token: run `appliance login URL`, or set APPLIANCE_TOKEN")
        if not (token.isascii() and token.isprintable()):
            raise ApplianceError("the token holds a character that no token has; copy it again")
        self._token, self._reached = token, is_starting
        self._submitter: str | None = None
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
                    method, path, params=params, content=content, headers=headers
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

    def _call(
        self, reply: type[_Reply], path: str, content: bytes | Form | None = None, /, **query: Any
    ) -> _Reply:
        with self._open("GET" if content is None else "POST", path, query, content) as response:
            data = _body(response)
        try:
            return reply.read(data)
        except ValueError:
            raise ApplianceError(f"the reply from {self.url} is not a valid {reply.__name__}") from None

    def _bytes(self, path: str, /, **query: Any) -> bytes:
        with self._open("GET", path, query) as response:
            return _body(response)

    def _chunks(self, path: str, /, **query: Any) -> Iterator[bytes]:
        with self._open("GET", path, query) as response:
            yield from response.iter_raw()

    def _lines(self, path: str, /, **query: Any) -> Iterator[bytes]:
        rest = bytearray()
        for chunk in self._chunks(path, **query):
            rest += chunk
            if b"\n" in chunk:
                *lines, rest = rest.split(b"\n")
                yield from map(bytes, lines)
            if len(rest) > _MAX_REPLY_BYTES:
                raise ApplianceError(f"the gateway sent an entry longer than {_MAX_REPLY_BYTES} bytes")
        if rest:
            raise ApplianceError("the gateway's reply ends in the middle of an entry")

    def _proof(self, path: str, /, **query: Any) -> list[bytes]:
        return [bytes.fromhex(node) for node in self._call(wire.Proof, path, **query).hashes]

    def identity(self) -> Identity:
        return self._call(Identity, "/identity")

    def status(self) -> Status:
        return self._call(Status, "/status")

    def bearer(self) -> wire.Bearer:
        return self._call(wire.Bearer, "/bearer")

    def submitter_for(self, name: str) -> str:
        self._submitter = self._submitter or self.bearer().name
        return self._submitter

    def _transmit(
        self, request: Request, files: Selection | None, progress: Progress | None, holder_file: bytes | None
    ) -> None:
        """The gateway sets `submitter` to the token's name."""
        form = Form(request.text, files, progress, holder_file)
        # httpx reads no answer until it has sent the whole body.
        self._ask_for_room(request, form.length, files.entries if files else 0)
        self._call(wire.Queued, "/jobs", form, **_target(request))

    def _ask_for_room(self, request: Request, size: int, entries: int) -> None:
        if size > _ASK_FIRST_BYTES:
            self._bytes("/room", **_target(request), bytes=size, files=entries)

    def _require_room(self, request: Request, size: int, entries: int) -> None:
        with suppress(IdTaken):  # It may be a retry, which only the files' digests can show.
            self._ask_for_room(request, size, entries)

    def pending(self, limit: int | None = None) -> list[Pending]:
        return self._call(wire.PendingList, "/pending", limit=limit).pending

    def job(self, job_id: str) -> Job:
        return self._call(Job, _job(job_id))

    def read_input(self, job_id: str, path: str) -> Iterator[bytes]:
        return self._chunks(_job(job_id, "/input"), path=path)

    def last_approved(self, route: str) -> str | None:
        return self._call(wire.LastApproved, f"/routes/{require_name(route)}/last-approved").job_id

    def drop(self, receipt: bytes) -> str:
        return self._call(wire.Dropped, "/receipts", receipt).receipt_name

    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        answer = self._call(wire.Answer, f"/receipts/{quote(receipt_name, safe='')}")
        return answer.admission or answer.verdict

    def reject(self, job_id: str, reason: str) -> None:
        body = wire.Reason(reason=reason.encode(errors="replace").decode()).to_bytes()
        self._call(wire.Queued, _job(job_id, "/rejection"), body)

    def cancel(self, job_id: str, timeout: float = 30) -> Verdict:
        name = self._call(wire.Dropped, _job(job_id, "/cancellation"), b"").receipt_name
        return await_cancellation(self, job_id, name, timeout)

    def grants(self) -> list[GrantState]:
        return self._call(wire.GrantList, "/grants").grants

    def grant(self, grant_id: str) -> GrantState:
        return self._call(GrantState, f"/grants/{require_name(grant_id)}")

    def granted_jobs(self, grant_id: str, *, outputs: bool = True) -> list[JobState]:
        return self._call(wire.JobList, f"/grants/{require_name(grant_id)}/jobs", outputs=outputs).jobs

    def climbs(self) -> list[ClimbOutline]:
        return self._call(wire.ClimbList, "/climbs").climbs

    def climb_notes(self, climb_id: str) -> dict[str, str]:
        return self._call(wire.Notes, f"/climbs/{require_name(climb_id)}/notes").notes

    def state(self, job_id: str, hold: float = 0) -> JobState:
        return self._call(JobState, _job(job_id, "/state"), hold=min(max(hold, 0), wire.MAX_HOLD_SECONDS))

    def files(self, job_id: str) -> list[PublishedFile]:
        return self._call(wire.FileList, _job(job_id, "/files")).files

    def read(self, job_id: str, path: str, offset: int = 0) -> Iterator[bytes]:
        return self._chunks(_job(job_id, "/file"), path=path, offset=offset)

    def read_many(
        self, job_id: str, paths: Sequence[str], *, inputs: bool = False
    ) -> Iterator[Iterator[bytes]]:
        done = 0
        while batch := _batch(paths[done : done + frames.MAX_PATHS]):
            unpacker = frames.Unpacker(self._chunks(_job(job_id, "/batch"), path=batch, inputs=inputs))
            for _ in batch:
                yield (chunks := unpacker.next_file())
                for _chunk in chunks:
                    pass
                done += 1
                if not unpacker.has_more():
                    break

    def follow(self, job_id: str, stream: Literal["stdout", "stderr"] = "stdout") -> Iterator[bytes]:
        offset = 0
        for _ in poll(None):
            ended = self.state(job_id).verdict is not None
            try:
                for chunk in self._chunks(_job(job_id, "/logs"), stream=stream, offset=offset, follow=30):
                    offset += len(chunk)
                    yield chunk
            except Unavailable:
                # A gateway that is gone for good fails the next call to `state`.
                if ended:
                    raise
            if ended:
                return

    def log(self, limit: int = 50, *, outputs: bool = True) -> list[Verdict]:
        return list(self._call(wire.VerdictList, "/verdicts", limit=limit, outputs=outputs).verdicts)

    def recent(self, limit: int = 50) -> Iterator[Verdict]:
        for line in self._lines("/log/recent", limit=limit):
            try:
                record = read_record(line)
            except ValueError:
                record = None
            if not isinstance(record, Verdict):
                raise ApplianceError(f"the reply from {self.url} holds a line that is no verdict")
            yield record

    def climb_entries(self, climb_id: str) -> list[bytes]:
        return list(self._lines(f"/climbs/{require_name(climb_id)}/entries"))

    def climb_attestation(self, climb_id: str) -> bytes:
        return self._bytes(f"/climbs/{require_name(climb_id)}/attestation")

    def entries(self, start: int = 0) -> Iterator[bytes]:
        # A download that breaks off cannot say why. Asking for the rest either gets it or gives the cause.
        while True:
            last = None
            try:
                for last in self._lines("/log/entries", start=start):
                    start += 1
                    yield last
                return
            except Unavailable:
                if last is None:
                    raise
            with suppress(
                ValueError
            ):  # An agent is sent only its own entries, so it cannot go by their count.
                start = max(start, (Record.read(last).log_index or 0) + 1)

    def require_whole_log(self) -> None:
        if (bearer := self.bearer()).role == "agent":
            raise ApplianceError(
                f"this checks the whole log, and the agent's token {bearer.name} sees only its own entries; "
                "use a viewer's token, or check one job with `appliance export`"
            )

    def unsigned_refusals(self) -> list[Verdict]:
        return list(self._call(wire.VerdictList, "/log/unsigned").verdicts)

    def checkpoint(self) -> bytes:
        return self._bytes("/log/checkpoint")

    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        return self._proof("/log/inclusion", index=index, size=size)

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        return self._proof("/log/consistency", old_size=old_size, size=size)
