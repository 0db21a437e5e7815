import pytest

from tests.client.unserved import UnservedHome


@pytest.fixture
def unserved(tmp_path):
    return UnservedHome(tmp_path)


@pytest.fixture
def side(gateway):
    """An agent's environment, for the module's own gateway."""
    return {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("agent")}
