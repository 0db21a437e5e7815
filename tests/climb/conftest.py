from contextlib import ExitStack

import pytest

from appliance.experiment.templates import write_template
from tests.climb.climber import Climber


@pytest.fixture(scope="module")
def audited(shared):
    """Whatever a module's climbs come to, the auditor must accept the honest worker's records of it."""
    yield shared
    shared.stop()
    shared.cli("verify", "--signers", shared.home.allowed_signers)


@pytest.fixture
def climber(audited):
    """Data sets of its own on the module's appliance, so that the monitor pairs no two tests' attempts."""
    return Climber(audited)


@pytest.fixture
def tamper():
    """Overwrite a published file until the test ends, and so not for the audit."""
    with ExitStack() as undo:

        def overwrite(path, text):
            undo.callback(path.write_bytes, path.read_bytes())
            path.write_text(text)

        yield overwrite


@pytest.fixture
def own_climber(appliance):
    """For a test that changes the config or stops the worker."""
    return Climber(appliance)


@pytest.fixture
def starter(tmp_path):
    """Its name, which becomes the climb's id, is the test's own."""
    write_template(folder := tmp_path / tmp_path.name.replace("_", "-"), "classify")
    return folder
