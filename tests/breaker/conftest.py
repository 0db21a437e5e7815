import pytest

from tests.breaker.in_process import InProcessAppliance, Launches
from tests.breaker.signed_job import SignedJob
from tests.sandbox.images import Images, program
from tests.support.home import Appliance


@pytest.fixture(scope="session")
def launches():
    return Launches()


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """Route files for `tool`, whose script loads a module: as it is signed, and with each part changed."""
    plain = program("/bin/sh") | {"/opt/main": b". /opt/module\n", "/opt/module": b"echo ran\n"}
    changed = {"interpreter": "/bin/sh", "script": "/opt/main", "module": "/opt/module"}
    variants = {"plain": plain} | {name: plain | {at: plain[at] + b"\n"} for name, at in changed.items()}
    with Images() as images, Appliance(tmp_path_factory.mktemp("tools")) as made:
        route, files = made.home.route("tool"), {}
        for name, content in variants.items():
            image = images.make(content)
            made.add_route("tool", ["/bin/sh", "/opt/main"], image, memory_bytes=64 << 20, wall_seconds=60)
            files[name] = route.read_bytes()
            route.unlink()
        yield files


@pytest.fixture(scope="module", params=[0, 1], ids=["pool off", "pool on"])
def pool_size(request):
    return request.param


@pytest.fixture(scope="module")
def in_process(tmp_path_factory, tools, pool_size):
    with InProcessAppliance(tmp_path_factory.mktemp("in_process"), pool_size=pool_size) as made:
        made.tools = tools
        made.home.route("tool").write_bytes(tools["plain"])
        made.remember_config()
        yield made


@pytest.fixture
def signed_job(in_process):
    if not in_process.workers:
        in_process.parts.warm("python")
        in_process.parts.warm("tool")
    yield SignedJob(in_process)
    in_process.reset()
