"""The climbs and grants of a home as its outbox shows them, for readers who cannot open the ledger."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from appliance.core.codes import ApplianceError, Refusal
from appliance.core.grant import GrantTerms
from appliance.core.job import Job
from appliance.core.model import is_name, parse_time
from appliance.core.receipt import Receipt, parse_receipt
from appliance.core.route import Manifest
from appliance.home.layout import Home


@dataclass(frozen=True)
class OpenedGrant:
    receipt: Receipt
    job: Job
    terms: GrantTerms
    used: int
    revoked: bool

    def is_open(self, audience: str, now: datetime) -> bool:
        """Whether it has jobs and time left here. Its route and its signer may still have changed."""
        ended = self.revoked or self.used >= self.terms.jobs or parse_time(self.terms.ends_at) <= now
        return self.receipt.audience == audience and not ended


def _damaged(name: str) -> ApplianceError:
    return ApplianceError(f"outbox/jobs/{name} is missing or damaged; a running worker publishes it again")


def read_receipt(home: Home, permit_id: str) -> Receipt:
    """The receipt that opened a climb or a grant."""
    try:
        return parse_receipt(home.job(permit_id).receipt.read_bytes()).receipt
    except (FileNotFoundError, Refusal):
        raise _damaged(permit_id) from None


def grant_ids(home: Home) -> list[str]:
    """Every grant that has been opened."""
    return sorted(filter(is_name, os.listdir(home.grants))) if home.grants.is_dir() else []


def read_grant(home: Home, grant_id: str) -> OpenedGrant | None:
    """None unless a grant of this id has been opened."""
    folder = home.grant(grant_id)
    if not folder.opened.exists():
        return None
    try:
        job = Job.read(home.job(grant_id).job.read_bytes())
    except (FileNotFoundError, ValueError):
        raise _damaged(grant_id) from None
    used = sum(name[0].isdigit() for name in os.listdir(folder.path))
    return OpenedGrant(read_receipt(home, grant_id), job, GrantTerms.of(job), used, folder.revoked.exists())


def open_climbs(home: Home) -> Iterator[Receipt]:
    """The receipt of each open climb."""
    with suppress(FileNotFoundError):
        for climb_id in sorted(filter(is_name, os.listdir(home.climbs))):
            if home.job(climb_id).admission.exists() and not home.climb_attestation(climb_id).exists():
                yield read_receipt(home, climb_id)


def open_permits(home: Home, audience: str, now: datetime) -> Iterator[Receipt]:
    """The receipt of each open climb, and of each grant with jobs and time left."""
    yield from open_climbs(home)
    for grant_id in grant_ids(home):
        if (grant := read_grant(home, grant_id)) and grant.is_open(audience, now):
            yield grant.receipt


def changed_routes(receipt: Receipt, routes: dict[str, Manifest]) -> list[str]:
    """The routes that are no longer as a receipt names them. With any, its climb or grant is stranded."""
    return sorted({signed.name for signed in receipt.routes.values() if routes.get(signed.name) != signed})
