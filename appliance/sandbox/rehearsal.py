"""The real sandbox on one's own engine and files, with no appliance, receipt or record."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from appliance.core.checks import check_inputs_fit
from appliance.core.codes import ApplianceError
from appliance.core.route import POLICY_VERSION, Manifest
from appliance.home.tree import Progress, make_folder, snapshot, survey
from appliance.sandbox import disk
from appliance.sandbox.backend import Backend
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Outcome, Spec, Work


def _copy(source: Path, target: Path, progress: Progress | None, *, timed: bool = False) -> Path:
    """A copy that the sandbox's user can read, whatever the modes of the original."""
    snapshot(source, target, progress=progress, timed=timed)
    return target


@contextmanager
def _parked(backend: Backend, spec: Spec, folder: Path) -> Iterator[Sandbox]:
    if (version := spec.manifest.policy_version) != POLICY_VERSION:
        raise ApplianceError(
            f"the route {spec.manifest.name} has sandbox policy {version}, and this version of the appliance "
            f"runs only policy {POLICY_VERSION}; update whichever of the two is older"
        )
    sandbox = Sandbox.fresh(backend, spec, folder, {})
    try:
        sandbox.park()
        if departures := sandbox.departures():
            raise ApplianceError(f"the engine did not apply the sandbox policy: {', '.join(departures)}")
        yield sandbox
    finally:
        sandbox.destroy()


def try_sandbox(backend: Backend, manifest: Manifest, scratch: Path) -> None:
    """Raise unless this engine can park the route's sandbox from a folder under `scratch`. Nothing is run."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, _parked(backend, Spec(manifest), Path(folder)):
        pass


def rehearse(
    backend: Backend,
    manifest: Manifest,
    results: Path,
    *,
    files: Path | None = None,
    text: bytes = b"",
    timed: bool = False,
    data: Mapping[str, Path] | None = None,
    answers: Path | None = None,
    progress: Progress | None = None,
    waiting: Callable[[], object] = lambda: None,
    scratch: Path | None = None,
) -> Outcome:
    """Run once, leaving `stdout`, `stderr` and `output/` in `results`. `pin_route` gives a manifest.

    `files` keep their times if `timed`, as a plain job's do. `data` is folders by their paths in the sandbox.
    `waiting` is called now and then. The sandbox's folders go under `scratch`, which the engine must see.
    """

    def is_cancelled() -> bool:
        waiting()
        return False

    with tempfile.TemporaryDirectory(prefix="appliance-rehearsal-", dir=scratch) as name:
        folder = Path(name)
        if files:
            found = survey(_copy(files, folder / "input", progress, timed=timed))
            check_inputs_fit(manifest, (file.size for file in found.files), found.entries)
        else:
            make_folder(folder / "input")
        answers = answers and _copy(answers, folder / "answers", progress)
        copies = {
            place: _copy(source, folder / f"data-{number}", progress)
            for number, (place, source) in enumerate((data or {}).items())
        }
        disk.require_free_room(folder, [manifest])
        seconds = manifest.limits.wall_seconds
        work = Work("rehearsal", folder / "input", text, seconds, results, is_cancelled, answers=answers)
        with _parked(backend, Spec(manifest, copies, has_answers=answers is not None), folder) as sandbox:
            return sandbox.run(work)
