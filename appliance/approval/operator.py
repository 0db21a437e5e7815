"""An operator's tasks at a terminal, each from its first request to the report of what came of it."""

import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from appliance.approval.delivery import ANSWER_SECONDS, Meters, deliver, drop
from appliance.approval.screen import some
from appliance.approval.signatures import fingerprints
from appliance.approval.signing import Signing
from appliance.approval.snapshot import Snapshot
from appliance.approval.terminal import Declined, tell, tell_error
from appliance.client import ApplianceError, Code, Refusal
from appliance.core.receipt import SignedReceipt


@contextmanager
def _snapshot(signing: Signing, meters: Meters, job_id: str) -> Iterator[Snapshot]:
    state = None
    with suppress(ApplianceError):  # The snapshot meets any fault again.
        state = signing.client.state(job_id)
    if state and state.verdict and state.verdict.held:
        raise Refusal(
            Code.JOB_ALREADY_RUN, f"{job_id} has run", f"`appliance release {job_id}` signs for its results"
        )
    if state and state.admission:
        raise Refusal(
            Code.JOB_ALREADY_RUN, f"{job_id} was already admitted", "submit it again under a new id"
        )
    with tempfile.TemporaryDirectory(prefix="appliance-review-") as private:
        with meters.copying(f"Copying {job_id}") as progress:
            folder = Path(private, "input")
            snapshot = Snapshot.take(signing.client, job_id, folder, datetime.now(UTC), progress)
        yield snapshot


def draft(signing: Signing, meters: Meters, job_id: str) -> SignedReceipt:
    """Show the review of a request, and return its receipt with no signature added."""
    with _snapshot(signing, meters, job_id) as snapshot:
        return signing.draft(snapshot)


@dataclass(frozen=True)
class Operator:
    """Signs with `key`, after asking if `ask`. A receipt is dropped or, given `out`, written to that file."""

    signing: Signing
    meters: Meters
    key: Path
    ask: bool
    out: Path | None = None
    timeout: float = ANSWER_SECONDS

    def approve(self, job_id: str) -> None:
        with _snapshot(self.signing, self.meters, job_id) as snapshot:
            signed = self.signing.sign(snapshot, self.key, ask=self.ask, last=self.out is None)
        holder = f" --holder {snapshot.grant.holder}" if snapshot.grant else ""
        self.hand_over(signed, snapshot.signers_needed, holder)

    def approve_checked(self, job_id: str, check: Callable[[Snapshot], None]) -> None:
        """Sign and drop a receipt, unless `check` raises for the very snapshot that would be shown."""
        with _snapshot(self.signing, self.meters, job_id) as snapshot:
            check(snapshot)
            signed = self.signing.sign(snapshot, self.key, ask=self.ask, last=True)
        deliver(self.signing.client, signed, self.timeout, self.meters)

    def approve_each(self, named: list[str]) -> bool:
        """Go through the named requests, or all that are pending. Returns whether that went as asked."""
        waiting = [] if named else self.signing.client.pending()
        ids, succeeded = named or [request.id for request in waiting if request.kind != "release"], True
        if held := [request.id for request in waiting if request.kind == "release"]:
            tell(f"Held results wait for `appliance release ID`: {some(held)}")
        elif not ids:
            tell("Nothing is pending.")
        for number, job_id in enumerate(ids, 1):
            tell("", f"Request {number} of {len(ids)}: {job_id}")
            try:
                self.approve(job_id)
            except Declined as declined:
                tell(str(declined))
                succeeded = succeeded and not named
                if declined.stop:
                    break
            except ApplianceError as error:
                tell_error(error)
                succeeded = False
        return succeeded

    def hand_over(self, signed: SignedReceipt, signers_needed: int, options: str = "") -> None:
        """Drop the receipt or write it, and say who does what next. `options` are for the next signer."""
        if not self.out:
            drop(self.signing.client, signed, self.timeout, self.meters)
            return
        self.out.write_bytes(signed.to_bytes())
        file = shlex.quote(str(self.out))
        if (missing := signers_needed - len(fingerprints(signed))) > 0:
            command = "release" if signed.receipt.release else "approve"
            further = " --out FILE" if missing > 1 else ""
            tell(
                f"Signatures still needed: {missing}. Pass {file} to the next operator, who runs:",
                f"  appliance {command} --receipt {file} --key KEY{options}{further}",
            )
        else:
            tell(f"Wrote the receipt and dropped nothing. `appliance drop {file}` presents it.")
