import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from appliance.core.route import Manifest
from appliance.sandbox.engine import Engine
from appliance.sandbox.pinning import make_limits, pin_route
from appliance.sandbox.policy import POLICY_VERSIONS
from appliance.sandbox.runner import SANDBOX_LABEL, Outcome, Sandbox, Spec, Work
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

    @property
    def files(self):
        output = self.folder / "output"
        found = (path for path in output.rglob("*") if not path.is_dir())
        return {str(path.relative_to(output)): path.read_bytes() for path in found}


@pytest.fixture(scope="session")
def docker():
    return Engine()


@pytest.fixture(scope="session")
def pythons(docker):
    """The Python route under each policy."""
    return {
        version: pin_route(docker, "python", IMAGE, PYTHON, policy_version=version).manifest
        for version in POLICY_VERSIONS
    }


@pytest.fixture
def python(pythons):
    return pythons[2]


@pytest.fixture
def images():
    with Images() as made:
        yield made


@pytest.fixture
def run(docker, python, tmp_path):
    """Run `code` in a real sandbox, then see that nothing is left of it. Limits go by a manifest's names."""
    numbers = itertools.count()

    def running(
        code="",
        *,
        manifest=python,
        text=b"",
        files=None,
        data=None,
        cancelled=lambda: False,
        retry_write=None,
        **limits,
    ):
        folder = tmp_path / f"run-{next(numbers)}"
        limits = make_limits(
            manifest.policy_version, **{"memory_bytes": 128 << 20, "wall_seconds": 100} | limits
        )
        sandbox = Sandbox(docker, Spec(manifest.model_copy(update={"limits": limits}), data), folder, {})
        inputs = write_files(folder / "input", {"main.py": "import os, sys, time\n" + code} | (files or {}))
        try:
            sandbox.park()
            work = Work(
                "job",
                inputs,
                text,
                limits.wall_seconds,
                folder / "results",
                cancelled,
                retry_write=retry_write,
            )
            outcome = sandbox.run(work)
        finally:
            sandbox.destroy()
        assert docker.labelled({SANDBOX_LABEL: sandbox.id}) == ({}, {})
        assert not os.path.lexists(folder / sandbox.id)
        return Ran(outcome, folder / "results", sandbox.spec.manifest)

    return running
