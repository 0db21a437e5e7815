"""The real sandbox on one's own engine and files, with no appliance, receipt or record."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.core.route import Manifest
from appliance.home.tree import Progress, snapshot
from appliance.sandbox.engine import Engine
from appliance.sandbox.policy import POLICY_VERSIONS
from appliance.sandbox.runner import Outcome, Sandbox, Spec, Work


def _copy(source: Path | None, target: Path, progress: Progress | None) -> Path | None:
    """A copy that the sandbox's user can read, whatever the modes of the original."""
    if source is None:
        return None
    snapshot(source, target, progress=progress)
    return target


def _park(sandbox: Sandbox) -> None:
    if (version := sandbox.spec.manifest.policy_version) not in POLICY_VERSIONS:
        raise ApplianceError(f"this version of the appliance does not know sandbox policy {version}")
    sandbox.park()
    if departures := sandbox.departures():
        raise ApplianceError(f"the engine did not apply the sandbox policy: {', '.join(departures)}")


def try_sandbox(engine: Engine, manifest: Manifest, scratch: Path) -> None:
    """Raise unless this engine can park the route's sandbox from a folder under `scratch`. Nothing is run."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        sandbox = Sandbox(engine, Spec(manifest), Path(folder), {})
        try:
            _park(sandbox)
        finally:
            sandbox.destroy()


def rehearse(
    engine: Engine,
    manifest: Manifest,
    results: Path,
    *,
    files: Path | None = None,
    text: bytes = b"",
    data: Path | None = None,
    answers: Path | None = None,
    progress: Progress | None = None,
    waiting: Callable[[], object] = lambda: None,
    scratch: Path | None = None,
) -> Outcome:
    """Run once, leaving `stdout`, `stderr` and `output/` in `results`. `pin_route` gives a manifest.

    `waiting` is called now and then. The sandbox's folders go under `scratch`, which the engine must see.
    """

    def is_cancelled() -> bool:
        waiting()
        return False

    with tempfile.TemporaryDirectory(prefix="appliance-rehearsal-", dir=scratch) as name:
        folder = Path(name)
        if not _copy(files, folder / "input", progress):
            (folder / "input").mkdir()
            (folder / "input").chmod(0o755)
        answers = _copy(answers, folder / "answers", progress)
        spec = Spec(manifest, _copy(data, folder / "data", progress), has_answers=answers is not None)
        sandbox = Sandbox(engine, spec, folder, {})
        try:
            _park(sandbox)
            seconds = manifest.limits.wall_seconds
            return sandbox.run(
                Work("rehearsal", folder / "input", text, seconds, results, is_cancelled, answers=answers)
            )
        finally:
            sandbox.destroy()
