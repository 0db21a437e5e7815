"""The disk that a comparison takes. What it keeps of each run is bounded, so that it can ask beforehand."""

import os
import shutil
from pathlib import Path

from appliance.climb.scoring import RESULT_FILE
from appliance.climb.signed_plan import SignedPlan
from appliance.core.receipt import Receipt
from appliance.home.layout import Home
from appliance.home.room import MIN_FREE_BYTES
from appliance.sandbox.disk import room_needed

_KEPT_BYTES = 64 << 10
# Five messages of that size, and the run's records.
_BYTES_PER_RUN = 512 << 10
# A tally has two floats for each unit, in base64, and up to three tallies are on disk.
_BYTES_PER_UNIT = 64


def for_one_run(receipt: Receipt, signed_plan: SignedPlan) -> int:
    """For each sandbox's disk, its files, and as much for what it prints, so that no method can fill ours."""
    warm_up = room_needed(receipt.routes["candidate"]) if signed_plan.is_timed else 0
    limits = [route.limits for route in receipt.routes.values()]
    return warm_up + sum(each.disk_bytes + 2 * each.output_bytes for each in limits)


def shortage(home: Home, receipt: Receipt, signed_plan: SignedPlan, units: int) -> str | None:
    """Words for the room that the closing's runs would lack now, if any."""
    kept = 4 * signed_plan.runs * _BYTES_PER_RUN + MIN_FREE_BYTES
    for folder, needed in (
        (home.state, kept + for_one_run(receipt, signed_plan) + units * _BYTES_PER_UNIT),
        (home.outbox, kept),
    ):
        if shutil.disk_usage(folder).free < needed:
            return (
                f"its closing needs {(needed >> 20) + 1} MiB free for {folder.name}/; make room, as with "
                "`appliance prune`"
            )
    return None


def keep_ends(source: Path, target: Path) -> None:
    """Of what a sandbox has left in `source`, copy only the end of each message."""
    for name in ("stdout", "stderr", RESULT_FILE):
        if (source / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with (source / name).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_BYTES))
                (target / name).write_bytes(file.read())
