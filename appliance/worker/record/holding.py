"""What a run on private data leaves in `state/`, and the little that its verdict may say."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from appliance.core.canonical import canonical
from appliance.core.codes import Code, with_next_step
from appliance.core.held import OUTCOME_FILE, Inventory, padded
from appliance.core.verdict import Admission, HeldFile, Output
from appliance.home.files import remove, sync, sync_files, write_atomic
from appliance.home.held import inventory_path
from appliance.home.layout import Home
from appliance.sandbox.results import describe_output, outputs_of_lost_run
from appliance.worker.permits.slots import Settlement

_LEAST_COMMITMENTS = 16


def hold(home: Home, admission: Admission, settlement: Settlement) -> Settlement:
    """Commit to a run's results. Of what the run chose, only its code and a climb's gauges are returned."""
    folder = home.held_results(admission.job_id)
    if not (settlement.outputs or folder.exists()):
        return settlement  # No sandbox was loaded, so its words are the worker's own.
    folder.mkdir(parents=True, exist_ok=True)
    outputs = [*(settlement.outputs or outputs_of_lost_run(folder)), _keep_outcome(folder, settlement)]
    # Nobody is shown a file's mode, so that is not released.
    files = [
        HeldFile(path=each.path, digest=each.digest, size=each.size, salt=secrets.token_hex(32))
        for each in outputs
    ]
    missing = padded(len(files), _LEAST_COMMITMENTS) - len(files)
    inventory = Inventory(
        schema_version=1, files=files, decoys=[f"sha256:{secrets.token_hex(32)}" for _ in range(missing)]
    )
    commitments = inventory.commitments().to_digest()
    with suppress(FileNotFoundError):  # A release then finds them lost.
        sync_files(folder, [file.path for file in files])
    write_atomic(inventory_path(folder, commitments), inventory.model_dump_json().encode())
    sync(home.results)
    next_step = None
    if settlement.code is Code.SCORER_FAILED:
        next_step = f"the admin can read the scorer's messages with `appliance scorer-log {admission.job_id}`"
    return Settlement(
        code=settlement.code,
        detail=with_next_step("it could read private data, so what it printed and wrote is held", next_step),
        next_step=next_step,
        held=True,
        commitments=commitments,
        interrupted=settlement.interrupted,
        gauges=settlement.gauges,
        was_rounded=settlement.was_rounded,
    )


def _keep_outcome(folder: Path, settlement: Settlement) -> Output:
    """The first to be written stays, since another worker's verdict may already commit to it."""
    outcome = settlement.model_dump(mode="json", include={"code", "detail", "exit_code", "wall_seconds"})
    write_atomic(draft := folder / f".{secrets.token_hex(8)}.tmp", canonical(outcome) + b"\n")
    with suppress(FileExistsError):
        os.link(draft, folder / OUTCOME_FILE)
    remove(draft)
    return describe_output(folder, OUTCOME_FILE)
