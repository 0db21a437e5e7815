import pytest

from appliance.home.layout import Home
from appliance.ledger import keys


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.log.mkdir(parents=True)
    home.state.mkdir()
    home.key.write_bytes(keys.generate())
    return home
