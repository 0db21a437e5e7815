"""From a snapshot to a signature: check the request, print the review, ask and sign."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from appliance.approval.base import find_base
from appliance.approval.delivery import expiry_warnings
from appliance.approval.rejection import reject
from appliance.approval.review import Review
from appliance.approval.signatures import Trust, add_signature, fingerprints
from appliance.approval.snapshot import Snapshot
from appliance.approval.terminal import Declined, print_rows, prompt
from appliance.client import ApplianceError, Client
from appliance.core.codes import Code, Refusal
from appliance.core.model import parse_time
from appliance.core.receipt import SignedReceipt

DEFAULT_PRINCIPAL = "operator"


@dataclass(frozen=True, kw_only=True)
class Signing:
    """An operator's options. `first` is another operator's receipt, and `holder` the one they expect."""

    client: Client
    width: int
    key: Path | None = None
    signers: Path | None = None
    principal: str | None = None
    holder: str | None = None
    first: SignedReceipt | None = None
    expires: int | None = None
    wall: int | None = None
    full: bool = False
    paths: Collection[str] = ()

    def draft(self, snapshot: Snapshot) -> SignedReceipt:
        """Show the review, and return the receipt with no signature added."""
        receipt = self._receipt_for(snapshot)
        self._show(snapshot, receipt, full=self.full)
        return receipt

    def sign(self, snapshot: Snapshot, key: Path, *, ask: bool, last: bool) -> SignedReceipt:
        """Show the review, ask, and sign. With `last`, refuse if more signatures would be needed."""
        receipt = self._receipt_for(snapshot)
        if last:
            self.require_enough(snapshot.job.id, snapshot.signers_needed, "approve")
        review = self._show(snapshot, receipt, full=self.full)
        if ask:
            receipt = self._confirm(snapshot, receipt, review)
        return add_signature(receipt, key)

    def require_enough(self, job_id: str, needed: int, command: str) -> None:
        """Refuse if one more signature would not complete the receipt."""
        if (len(fingerprints(self.first)) if self.first else 0) + 1 < needed:
            raise Refusal(
                Code.NOT_ENOUGH_SIGNERS,
                f"{job_id} needs {needed} signers, so nothing was signed. Run this again "
                f"with --out {job_id}.receipt, and pass that file to the next operator, who runs\n"
                f"appliance {command} --receipt {job_id}.receipt --key KEY",
            )

    def _receipt_for(self, snapshot: Snapshot) -> SignedReceipt:
        """The first operator's receipt if it fits the snapshot, or else a fresh draft."""
        self._check_holder(snapshot)
        if self.first is None:
            return snapshot.draft(datetime.now(UTC), self.expires, self.wall)
        snapshot.check(self.first, datetime.now(UTC))
        return self.first

    def _check_holder(self, snapshot: Snapshot) -> None:
        job = snapshot.job
        if snapshot.grant is None:
            if self.holder is not None:
                raise Refusal(
                    Code.GRANT_HOLDER_MISMATCH, f"--holder is for a grant, and {job.id} is a {job.kind}"
                )
            return
        if self.holder is None and self.client.home is None:
            raise Refusal(
                Code.GRANT_HOLDER_MISMATCH,
                f"{job.id} is a grant, and a gateway could have put its own key in it. Add --holder "
                "FINGERPRINT, as the agent gave it to you, and not as the gateway shows it",
            )
        cosigners = fingerprints(self.first) if self.first else []
        snapshot.grant.check_holder(self.holder, {*self.trust.known_keys(), *cosigners})

    @cached_property
    def trust(self) -> Trust:
        trust = Trust(self.principal or DEFAULT_PRINCIPAL)
        if self.signers:
            trust.add_signers(self.signers)
        if self.key:
            trust.add_own_key(self.key)
        if home := self.client.home:
            trust.principal = self.principal or self.client.identity().principal
            # Not every operator can read config/. Without it the review only shows more.
            with suppress(OSError, ApplianceError):
                trust.revoked = home.revoked_keys.read_bytes()
                trust.add_signers(home.allowed_signers)
        return trust

    def _show(self, snapshot: Snapshot, receipt: SignedReceipt, *, full: bool) -> Review:
        base = find_base(self.client, snapshot, self.trust)
        notes = list(expiry_warnings(self.client, snapshot.identity, receipt.receipt))
        if snapshot.grant and self.holder is None:
            notes.append(
                "The holder was NOT CHECKED. If the agent asked through a gateway, that could have put its "
                "own key in the request: give --holder FINGERPRINT, as you have it from the agent."
            )
        review = Review(snapshot, base, self.trust, self.width, full=full, show=self.paths, notes=notes)
        print_rows(review.rows(receipt))
        return review

    def _confirm(self, snapshot: Snapshot, receipt: SignedReceipt, review: Review) -> SignedReceipt:
        """Ask. Returns the receipt whose summary was on screen at the "yes"."""
        job_id = snapshot.job.id
        while True:
            match prompt(f"\nSign {job_id}? [y]es, [N]o, [f]ull review, [r]eject, [q]uit:").lower():
                case "y" | "yes":
                    issued, ends = map(parse_time, (receipt.receipt.issued_at, receipt.receipt.expires_at))
                    stale = datetime.now(UTC) > issued + max((ends - issued) / 2, timedelta(seconds=2))
                    renewed = self._receipt_for(snapshot)
                    if self.first or not stale:
                        return receipt
                    print_rows(
                        ["Half of the receipt's time went on reading, so here it is with a new expiry."]
                    )
                    print_rows(review.summary(receipt := renewed))
                case "f" | "full":
                    review = self._show(snapshot, receipt, full=True)
                case "r" | "reject":
                    is_recorded = reject(self.client, job_id, prompt("Reason:"))
                    raise Declined(f"{job_id} {'was rejected' if is_recorded else 'was not signed'}")
                case "" | "n" | "no":
                    raise Declined(f"{job_id} was not signed, and stays pending")
                case "q" | "quit":
                    raise Declined(f"{job_id} was not signed, and stays pending", stop=True)
