"""A single job, rehearsed: its route, the files that a submission would send, and how it ended."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from appliance.client.selection import select
from appliance.core.codes import ApplianceError
from appliance.core.published import Identity
from appliance.core.route import Manifest
from appliance.core.walls import TAIL_BYTES, wall_advice
from appliance.home.tree import Progress
from appliance.sandbox.backend import open_backend
from appliance.sandbox.pinning import make_limits, pin_route
from appliance.sandbox.rehearsal import rehearse
from appliance.sandbox.work import Outcome


@dataclass(frozen=True)
class RehearsedJob:
    manifest: Manifest
    outcome: Outcome
    # Has `stdout`, `stderr` and `output/`.
    results: Path

    def advice(self) -> str | None:
        """Which wall of the sandbox it seems to have hit, if any."""
        outcome, stderr = self.outcome, self.results / "stderr"
        with stderr.open("rb") as stream:
            stream.seek(max(0, stderr.stat().st_size - TAIL_BYTES))
            tail = stream.read().decode(errors="replace")
        return wall_advice(
            outcome.code, tail, self.manifest, exit_code=outcome.exit_code, output_limit=outcome.output_limit
        )


def published_route(appliance: Identity, name: str) -> Manifest:
    if name not in appliance.routes:
        raise ApplianceError(f"there is no route {name}; `appliance route list` shows those that exist")
    return appliance.routes[name]


def stand_in_route(
    image: str,
    argv: Sequence[str],
    limits: Mapping[str, int],
    env: Mapping[str, str],
    *,
    workdir: str | None,
    runtime: str | None,
    device: str | None,
) -> Manifest:
    """The route that `route add` would make of these options."""
    return pin_route(
        open_backend(),
        "rehearsal",
        image,
        argv,
        limits=make_limits(**limits),
        env=env,
        workdir=workdir,
        runtime=runtime or "runc",
        device=device,
    ).manifest


@contextmanager
def rehearsed_job(
    manifest: Manifest,
    *,
    folder: Path | None,
    text: bytes,
    data: Path | None,
    out: Path | None,
    tell: Callable[[str], object],
    progress: Progress | None,
    waiting: Callable[[], object],
) -> Iterator[RehearsedJob]:
    """Its results are in `out`, or else last until the block ends. `tell` hears what is left out."""
    if out and out.exists() and any(out.iterdir()):
        raise ApplianceError(f"{out} is not empty; give a new folder")
    for pin in () if data else manifest.data_sets:
        tell(f"the route's data set {pin.name} is left out; --data DIR puts a folder at /data")
    with tempfile.TemporaryDirectory() as scratch:
        results, sent = out or Path(scratch), Path(scratch, "input") if folder else None
        if folder:
            selection = select(folder, out=[out] if out else [])
            for line in selection.notes():
                tell(line)
            selection.snapshot(sent, timed=True)
        outcome = rehearse(
            open_backend(),
            manifest,
            results,
            files=sent,
            timed=True,
            text=text,
            data={"/data": data} if data else None,
            progress=progress,
            waiting=waiting,
        )
        yield RehearsedJob(manifest, outcome, results)
