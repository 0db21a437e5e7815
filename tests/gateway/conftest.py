import pytest

from appliance.client import connect
from appliance.home.files import remove
from tests.gateway.browser import chromium
from tests.gateway.support import UNPRIVILEGED, bare_home, change_identity
from tests.support.gateway import Gateway


@pytest.fixture(scope="session")
def _shared_gateway(tmp_path_factory):
    with Gateway(bare_home(tmp_path_factory.mktemp("home")), UNPRIVILEGED) as gateway:
        yield gateway


@pytest.fixture
def gateway(_shared_gateway):
    """An unprivileged gateway with default settings, on an empty home with no worker."""
    home = _shared_gateway.home
    logged = len(_shared_gateway.log())
    yield _shared_gateway
    for folder in (home.queue, home.inbox, home.jobs, home.log, home.workers):
        for path in folder.iterdir():
            remove(path)
    for path in (home.config / "gateway.toml", home.grants, home.refusals):
        remove(path)
    change_identity(home)
    assert "Traceback" not in _shared_gateway.log()[logged:]


@pytest.fixture(params=["home", "url"])
def alice(request, gateway):
    """A client of the submitter of planted jobs, over each transport."""
    return connect(gateway.home.root) if request.param == "home" else gateway.client("agent", "alice")


@pytest.fixture
def own_gateway(tmp_path):
    """The same, for a test that stops it or damages its home."""
    with Gateway(bare_home(tmp_path / "home"), UNPRIVILEGED) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def _shared_browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_shared_browser):
    """Chromium, with an empty console."""
    _shared_browser.get_log("browser")
    return _shared_browser
