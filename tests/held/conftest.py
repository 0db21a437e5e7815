import pytest

from tests.support.home import Appliance
from tests.support.private import add_private_route


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A serving appliance for a whole module, whose route `private` mounts a private data set."""
    with Appliance(tmp_path_factory.mktemp("private")) as made:
        add_private_route(made)
        made.start()
        yield made
