"""What the boundary would say of a receipt now. It runs the boundary's own steps, and spends nothing."""

import tempfile
from pathlib import Path

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.published import Health, State
from appliance.home.layout import Home
from appliance.ledger.store import Ledger
from appliance.trust.root import read_trust_root
from appliance.worker.boundary import check_not_paused, examine, verify
from appliance.worker.permits.slots import Presentation, Site
from appliance.worker.routes import Routes

_STATES: dict[Code, State] = {
    Code.EXECUTION_PAUSE_ACTIVE: "PAUSED_BLOCKED",
    Code.RECEIPT_TOO_LARGE: "TAMPERED",
    Code.RECEIPT_MALFORMED: "TAMPERED",
    Code.SCHEMA_VERSION_NOT_ACCEPTED: "TAMPERED",
    Code.SIGNATURE_INVALID: "TAMPERED",
    Code.JOB_MALFORMED: "TAMPERED",
    Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT: "TAMPERED",
    Code.RELEASE_NOT_BOUND_TO_THESE_RESULTS: "TAMPERED",
    Code.ROUTE_MANIFEST_MISMATCH: "TAMPERED",
}


def health_state(home: Home, ledger: Ledger, routes: Routes, receipt: bytes | None) -> Health:
    """Steps 1 to 7 for `receipt`, or with none, the steps that need none."""
    try:
        if receipt is None:
            check_not_paused(home)
            read_trust_root(home)
            with ledger.reading():
                return Health(state="PARKED", detail="no receipt is waiting")
        with tempfile.TemporaryDirectory() as folder:
            presentation = Presentation("check", receipt, "check")
            copy, slot = examine(
                Site(home, ledger, routes), verify(home, receipt), presentation, Path(folder, "job")
            )
        if slot.first_sandbox:  # The worker would start it, and so learn this.
            routes.require_image(slot.first_sandbox.manifest)
    except Unavailable as error:
        return Health(state="PARKED", step=error.step or 5, detail=str(error))
    except Refusal as refusal:
        state = _STATES.get(refusal.code, "PARKED")
        return Health(state=state, code=refusal.code, step=refusal.step, detail=refusal.detail)
    return Health(
        state="ARMED", detail=f"the receipt for {copy.job.id} passes steps 1 to 7; nothing was spent"
    )
