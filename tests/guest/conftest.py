from pathlib import Path

import pytest

from tests.support.home import engine


@pytest.fixture(autouse=True, scope="session")
def _only_in_the_guest():
    if "appliance.guest" not in Path("/proc/cmdline").read_text() or engine().info()["Name"] != "guest":
        pytest.exit("tests/guest prunes the whole engine, so only `make test-guest` runs it")
