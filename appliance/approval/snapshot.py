"""One private copy of a job, and the receipt for exactly that copy."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from appliance.approval import drafts
from appliance.approval.grant import Grant
from appliance.approval.plan import PackedPlan
from appliance.client import Client
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import Job
from appliance.core.published import Identity
from appliance.core.receipt import SignedReceipt
from appliance.core.route import Manifest, differences
from appliance.home.tree import Progress


@dataclass(frozen=True)
class Snapshot:
    """A private copy of a job. What is shown and what is signed both come from here, and only from here."""

    job: Job
    folder: Path
    identity: Identity
    routes: dict[str, Manifest]
    plan: PackedPlan | None
    grant: Grant | None

    @classmethod
    def take(
        cls, client: Client, job_id: str, folder: Path, now: datetime, progress: Progress | None = None
    ) -> Self:
        """Copy a job to the new folder `folder`. Refuses one for which no receipt could be admitted."""
        identity = client.identity()
        job = client.download(job_id, folder, progress)
        if job.kind in ("candidate", "close"):
            raise ApplianceError(
                f"{job_id} belongs to the climb {job.route}, and needs no receipt of its own"
            )
        plan, names = None, {"job": job.route}
        if job.kind == "climb":
            plan = PackedPlan.read(job, folder, identity, now)
            names = {"candidate": plan.signed_plan.candidate_route, "scorer": plan.signed_plan.scorer_route}
        for name in names.values():
            if name not in identity.routes or identity.routes[name].name != name:
                cause = f"{job_id} asks for {name}, which is not a route here"
                raise Refusal(Code.ROUTE_UNKNOWN, cause, "`reject` it, or have the admin add that route")
        grant = Grant.read(job, identity, now) if job.kind == "grant" else None
        return cls(
            job, folder, identity, {role: identity.routes[name] for role, name in names.items()}, plan, grant
        )

    def entry_files(self, find: Callable[[Manifest, set[str]], list[str]]) -> list[str]:
        """What `find`, from `core.entry`, gives for each program that the job brings, as the job's paths."""
        if self.grant:
            return []
        if not self.plan:
            return find(self.routes["job"], {file.path for file in self.job.files})
        found = []
        for folder, files in self.plan.programs.items():
            manifest = self.routes["scorer" if folder == "scorer" else "candidate"]
            found += [f"{folder}/{path}" for path in find(manifest, {file.path for file in files})]
        return found

    @property
    def signers_needed(self) -> int:
        return max(manifest.signers for manifest in self.routes.values())

    def draft(self, now: datetime, lifetime: int | None = None, wall: int | None = None) -> SignedReceipt:
        """A fresh receipt with no signature yet."""
        limit = max(manifest.limits.wall_seconds for manifest in self.routes.values())
        if wall is not None and not 1 <= wall <= limit:
            raise Refusal(Code.MAX_WALL_SECONDS_OUT_OF_RANGE, f"the route allows 1 to {limit} seconds")
        return drafts.draft(
            self.identity,
            now,
            drafts.lifetime(self.identity, lifetime, self.signers_needed),
            kind=self.job.kind,
            job_id=self.job.id,
            job_digest=self.job.to_digest(),
            routes=self.routes,
            max_wall_seconds=wall or limit,
        )

    def check(self, signed: SignedReceipt, now: datetime) -> None:
        """Refuse another operator's receipt unless it is for exactly this snapshot, and still good."""
        receipt = signed.receipt
        drafts.check_first(receipt, self.identity, now, self.job.kind, self.job)
        if changed := differences(receipt.routes, self.routes):
            raise Refusal(
                Code.ROUTE_MANIFEST_MISMATCH, f"the receipt differs from the route in: {', '.join(changed)}"
            )
