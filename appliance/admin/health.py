"""How the workers and the published log are, at a cost that suits a check every few seconds."""

from contextlib import suppress

from appliance.core.codes import ApplianceError
from appliance.core.published import WorkerStatus
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.home.log import Damaged, check_log, covered_size
from appliance.home.tree import BadTree
from appliance.ledger import merkle


def heartbeat(home: Home, name: str) -> WorkerStatus | None:
    """None unless it can be read: one that a power cut emptied is no living worker's."""
    with suppress(FileNotFoundError, ValueError, BadTree):
        return WorkerStatus.read(guarded.read(home, home.workers / f"{name}.json"))
    return None


def workers(home: Home) -> list[WorkerStatus]:
    names = [
        name.removesuffix(".json") for name in guarded.names(home, home.workers) if name.endswith(".json")
    ]
    return [status for name in names if (status := heartbeat(home, name))]


def check_published_log(home: Home) -> None:
    """Raises `Damaged` if the log's checkpoint, entries or hashes are missing or cut short."""
    for path in (home.checkpoint, home.entries, home.hashes):
        try:
            guarded.open_file(home, path).close()
        except FileNotFoundError:
            raise Damaged(home, path, "it is missing") from None
    needed = merkle.HASH_BYTES * merkle.stored_count(covered_size(home))
    if guarded.status(home, home.hashes).st_size < needed:
        raise Damaged(home, home.hashes, "it is cut short")
    check_log(home)


def check_health(home: Home, name: str) -> WorkerStatus:
    """The worker's heartbeat. Raises unless that is fresh and shows no problem, and the log is whole."""
    if not ((status := heartbeat(home, name)) and status.is_alive(now())):
        raise ApplianceError(f"the worker {name} is not running, or is silent")
    # A new appliance, to which no key has been added yet, is well.
    excused = "trust_root" if status.awaits_first_key else None
    if problems := [text for part, text in status.problems.items() if part != excused]:
        raise ApplianceError("\n".join(problems))
    check_published_log(home)
    return status
