"""The holder's side of a grant: asking for one, and choosing the one that a job is signed under."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from appliance.client.login import key_path
from appliance.client.transport import Transport
from appliance.client.views import GrantState
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.grant import GrantTerms, HolderStatement
from appliance.core.job import File, Job, Request
from appliance.core.model import format_time, parse_time

if TYPE_CHECKING:
    from appliance.client.holder import Holder

# For this long past its end time, a grant that has run out is still worth a warning.
_REMEMBERED = timedelta(days=1)


def _latest_path(route: str) -> Path:
    """Holds the id of the grant that this user last requested on a route. It is only a hint."""
    return key_path().with_name(f"latest-grant.{route}")


def own_holder() -> "Holder | None":
    """None for a user who has never asked for a grant, who so never loads the signing library."""
    if not os.path.lexists(path := key_path()):
        return None
    from appliance.client.holder import Holder

    return Holder.load(path)


class GrantRequest(NamedTuple):
    """A grant that waits for an operator. `holder` is the fingerprint of this user's own key."""

    id: str
    holder: str

    @property
    def command(self) -> str:
        """What to pass to the operator, by some way other than the gateway."""
        return f"appliance approve {self.id} --key KEY --holder {self.holder}"


def with_terms(transport: Transport, request: Request, jobs: int, seconds: int) -> tuple[Request, str]:
    """`request` with terms in place of its text, which becomes their purpose, and the key's fingerprint."""
    from appliance.client.holder import Holder

    if request.route not in transport.identity().grant_routes:
        raise Refusal(
            Code.GRANT_NOT_ALLOWED,
            f"the route {request.route} takes no grants. The admin can allow them with "
            f"`appliance route update {request.route} --allow-grants`",
        )
    if not (path := key_path()).is_absolute():
        raise ApplianceError("there is no folder for the holder's key: set XDG_CONFIG_HOME or HOME")
    holder = Holder.load_or_make(path)
    try:
        if seconds < 1:
            raise ValueError("it must last at least a second")
        ends_at = format_time(datetime.now(UTC) + timedelta(seconds=seconds), "seconds")
        fields = {"jobs": jobs, "ends_at": ends_at, "purpose": request.text, "holder": holder.public_key}
        terms = GrantTerms.parse({"schema_version": 1, **fields})
    except OverflowError:
        raise Refusal(Code.JOB_MALFORMED, "the grant's terms: it would end after the year 9999") from None
    except ValueError as error:
        raise Refusal(Code.JOB_MALFORMED, f"the grant's terms: {error}") from None
    with suppress(OSError):
        _latest_path(request.route).write_text(request.id)
    return request.model_copy(update={"text": terms.to_bytes().decode()}), holder.fingerprint


class Holding(NamedTuple):
    """A grant that has been opened, and the key that holds it."""

    holder: "Holder"
    grant_id: str
    nonce: str

    def sign(self, transport: Transport, request: Request, files: list[File]) -> bytes:
        """`holder.sig` for a job. Of the digests, only those of earlier results are the other side's."""
        bearer = transport.bearer()
        named = request.model_copy(update={"submitter": bearer.name}) if bearer else request
        statement = {
            "schema_version": 1,
            "audience": transport.identity().audience,
            "grant_id": self.grant_id,
            "nonce": self.nonce,
            "job_id": request.id,
            "job_digest": Job.of(named, files).to_digest(),
        }
        return self.holder.sign(HolderStatement.parse(statement))


def choose(transport: Transport, route: str, choice: str | bool) -> tuple[Holding | None, list[str]]:
    """The grant for a job on `route`, and any warning. `choice` is an id, True for any, or False for none."""
    if isinstance(choice, str):
        grant = transport.grant(choice)
        return _named(grant, route), [] if grant.phase == "open" else [_stays_pending(grant)]
    if not (choice and (holder := own_holder())):
        return None, []
    held = _held(transport, holder, route)
    # Queued jobs have spent nothing yet, so the grant with the most left is the least likely to run out.
    for grant in sorted(held, key=lambda grant: grant.left, reverse=True):
        if grant.phase == "open" and grant.nonce:
            return Holding(holder, grant.id, grant.nonce), []
    latest = max(held, key=lambda grant: parse_time(grant.ends_at), default=None)
    if latest and parse_time(latest.ends_at) > datetime.now(UTC) - _REMEMBERED:
        return None, [_stays_pending(latest)]
    return None, []


def _held(transport: Transport, holder: "Holder", route: str) -> list[GrantState]:
    """The holder's grants on a route. If the latest is open, only that: listing all can be slow."""

    def fits(grant: GrantState) -> bool:
        return grant.holder == holder.fingerprint and grant.route == route

    with suppress(OSError, ValueError, ApplianceError):
        latest = transport.grant(_latest_path(route).read_text())
        if fits(latest) and latest.phase == "open":
            return [latest]
    return list(filter(fits, transport.grants()))


def _stays_pending(grant: GrantState) -> str:
    return f"your grant {grant.id} is {grant.phase} ({grant.detail}), so this job stays pending for a person"


def _named(grant: GrantState, route: str) -> Holding:
    """One that has ended is still signed under, so that a retry works and the worker gives the reason."""
    holder = own_holder()
    if not holder or holder.fingerprint != grant.holder:
        raise Refusal(
            Code.GRANT_HOLDER_MISMATCH,
            f"the grant {grant.id} is held by {grant.holder}, and that key is not at {key_path()}",
        )
    if grant.route != route:
        raise ApplianceError(f"the grant {grant.id} is for the route {grant.route}, not {route}")
    if not grant.nonce:
        raise ApplianceError(f"the grant {grant.id} has not been opened: {grant.detail}")
    return Holding(holder, grant.id, grant.nonce)
