import pytest

from appliance.experiment.templates import write_template
from tests.climb.climber import Climber


@pytest.fixture
def climber(shared):
    """Data sets of its own on the module's appliance, so that the monitor pairs no two tests' attempts."""
    return Climber(shared)


@pytest.fixture
def own_climber(appliance):
    """For a test that changes the config or stops the worker."""
    return Climber(appliance)


@pytest.fixture
def starter(tmp_path):
    """Its name, which becomes the climb's id, is the test's own."""
    write_template(folder := tmp_path / tmp_path.name.replace("_", "-"), "classify")
    return folder
