import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from appliance.core.route import Manifest
from appliance.sandbox.backend import SANDBOX_LABEL
from appliance.sandbox.docker import Docker
from appliance.sandbox.pinning import make_limits, pin_route
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Outcome, Spec, Work
from tests.sandbox.images import Images
from tests.support.home import IMAGE, PYTHON, write_files


@dataclass
class Ran:
    outcome: Outcome
    folder: Path
    manifest: Manifest

    def __getattr__(self, name):
        return getattr(self.outcome, name)

    @property
    def stdout(self):
        return (self.folder / "stdout").read_bytes()

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def _files_in(self, name):
        found = (path for path in (self.folder / name).rglob("*") if not path.is_dir())
        return {str(path.relative_to(self.folder / name)): path.read_bytes() for path in found}

    @property
    def files(self):
        return self._files_in("output")

    @property
    def unfinished(self):
        return self._files_in("unfinished")


@pytest.fixture(scope="session")
def docker():
    return Docker()


@pytest.fixture(scope="session")
def python(docker):
    return pin_route(docker, "python", IMAGE, PYTHON).manifest


@pytest.fixture
def images():
    with Images() as made:
        yield made


@pytest.fixture
def run(docker, python, tmp_path):
    """Run `code` in a real sandbox, then see that nothing is left of it. Limits go by a manifest's names.

    `work` has further fields of the `Work`.
    """
    numbers = itertools.count()

    def running(code="", *, manifest=python, text=b"", files=None, data=None, work=None, **limits):
        folder = tmp_path / f"run-{next(numbers)}"
        limits = make_limits(**{"memory_bytes": 128 << 20, "wall_seconds": 100} | limits)
        spec = Spec(manifest.model_copy(update={"limits": limits}), {"/data": data} if data else {})
        sandbox = Sandbox.fresh(docker, spec, folder, {})
        inputs = write_files(folder / "input", {"main.py": "import os, sys, time\n" + code} | (files or {}))
        try:
            sandbox.park()
            outcome = sandbox.run(
                Work("job", inputs, text, limits.wall_seconds, folder / "results", **work or {})
            )
        finally:
            sandbox.destroy()
        assert docker.labelled({SANDBOX_LABEL: sandbox.id}) == ({}, {})
        assert not os.path.lexists(folder / sandbox.id)
        return Ran(outcome, folder / "results", sandbox.spec.manifest)

    return running
