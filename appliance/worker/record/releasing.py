"""Publishing the files that a release names. It follows the spend, and can be done again after a crash."""

from contextlib import suppress
from pathlib import Path

from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code, Refusal
from appliance.core.held import Inventory
from appliance.core.receipt import Receipt
from appliance.core.verdict import HeldFile, Released, Verdict
from appliance.home.files import digest_file, remove, sync_file_system, write_atomic
from appliance.home.held import Lost, publishing_from, read_held, read_inventory
from appliance.home.layout import Home
from appliance.home.room import require_room
from appliance.ledger.store import Ledger
from appliance.worker.permits.slots import Settlement


def _not_bound(cause: str) -> Refusal:
    return Refusal(Code.RELEASE_NOT_BOUND_TO_THESE_RESULTS, cause, "review and release them again")


def _signed_verdict(ledger: Ledger, receipt: Receipt) -> Verdict:
    """The ledger's own record of the verdict that the receipt binds."""
    assert receipt.release
    with ledger.reading() as transaction:
        spend = transaction.spend_of(receipt.job_id)
        leaf = transaction.body_at(receipt.release.verdict_index)
    if not (spend and spend.admission.held and not spend.open):
        raise Refusal(Code.NO_HELD_RESULTS, f"{receipt.job_id} is not a finished run whose results are held")
    if spend.admission.job_digest != receipt.job_digest:
        raise _not_bound(f"job_digest: is not that of {receipt.job_id}")
    with suppress(ValueError):
        if leaf and digest_bytes(leaf) == receipt.release.verdict_digest:
            verdict = Verdict.read(leaf)
            if verdict.admission_index == spend.admission.log_index:
                return verdict
    raise _not_bound(f"release: it does not name the verdict of {receipt.job_id}")


def find_files(home: Home, ledger: Ledger, receipt: Receipt) -> tuple[Inventory, list[HeldFile]]:
    """The job's inventory, and the files that the receipt chooses from it. Refuses, or raises `Lost`."""
    assert receipt.release
    commitments = _signed_verdict(ledger, receipt).commitments
    if not commitments:
        raise Lost
    inventory = read_inventory(home.held_results(receipt.job_id), commitments)
    try:
        return inventory, inventory.chosen(receipt.release.commitments)
    except ValueError as error:
        raise _not_bound(f"release.commitments: {error}") from None


def _is_in_place(path: Path, file: HeldFile) -> bool:
    return path.is_file() and digest_file(path) == file.digest


def publish_release(home: Home, ledger: Ledger, receipt: Receipt) -> Settlement:
    """All the files are copied and checked before any is put in its place."""
    held, published = home.held_results(receipt.job_id), home.job(receipt.job_id)
    drafts = published.path / ".released"
    try:
        with publishing_from(held):
            inventory, files = find_files(home, ledger, receipt)
            try:
                remove(drafts)
                drafts.mkdir()
                # After a crash, those that are in place need no room a second time.
                missing = [file for file in files if not _is_in_place(published.path / file.path, file)]
                require_room(drafts, sum(file.size for file in missing))
                for number, file in enumerate(missing):
                    require_room(drafts, file.size)  # Running jobs take room too.
                    with (drafts / str(number)).open("wb") as draft:
                        draft.writelines(read_held(held, file))
                sync_file_system(drafts)
                write_atomic(published.commitments, inventory.commitments().to_bytes(), draft=drafts / "list")
                for number, file in enumerate(missing):
                    (published.path / file.path).parent.mkdir(parents=True, exist_ok=True)
                    (drafts / str(number)).replace(published.path / file.path)
                sync_file_system(drafts)
            finally:
                remove(drafts)
    except Lost as error:
        return Settlement(code=Code.EXECUTION_INDETERMINATE, detail=f"it could not be carried out: {error}")
    detail = f"{len(files)} of the held files of {receipt.job_id}"
    return Settlement(
        code=Code.RESULTS_RELEASED, detail=detail, released=Released(job_id=receipt.job_id, files=files)
    )
