"""`appliance check`: the boundary's own examination, from the admin's seat."""

from contextlib import suppress

from appliance.admin.access import open_ledger, require_home
from appliance.core.codes import Refusal
from appliance.core.published import Health
from appliance.home.layout import Home
from appliance.sandbox.backend import open_backend
from appliance.trust.root import read_settings
from appliance.worker.health import health_state
from appliance.worker.intake.inbox import Inbox
from appliance.worker.routes import Routes


def database_url(home: Home) -> str | None:
    """A config that cannot be read is left for the steps to report."""
    with suppress(Refusal):
        return read_settings(home).database_url
    return None


def check_receipt(home: Home, receipt: bytes | None) -> Health:
    if not home.state.is_dir():
        require_home(home)
    waiting = min(home.inbox.glob("[!.]*.receipt"), default=None) if receipt is None else None
    if waiting and (arrival := Inbox(home).read(waiting.name)):
        if refusal := arrival.unreadable:
            return Health(state="TAMPERED", code=refusal.code, step=refusal.step, detail=refusal.detail)
        receipt = arrival.data
    with open_ledger(home, database_url(home)) as ledger:
        return health_state(home, ledger, Routes(home, open_backend()), receipt)
