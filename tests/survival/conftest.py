import pytest

from tests.survival.faulty import FaultyAppliance, small_disk


@pytest.fixture(params=[1, 0], ids=["pool", "no pool"])
def pool_size(request):
    return request.param


@pytest.fixture
def faulty(tmp_path, pool_size):
    """No worker serves it until `revive()`."""
    with FaultyAppliance(tmp_path, pool_size=pool_size) as made:
        yield made


@pytest.fixture
def pooled(tmp_path):
    """A `faulty` for a test in which the pool plays no part."""
    with FaultyAppliance(tmp_path) as made:
        yield made


@pytest.fixture
def disk():
    with small_disk() as folder:
        yield folder
