import pytest

from tests.client.desk import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def side(gateway):
    """An agent's environment, for the module's own gateway."""
    return {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("agent")}
