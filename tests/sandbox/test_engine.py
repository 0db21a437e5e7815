"""An inspection says what the SDK's would, and only the engine's own word counts as "it is gone"."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from appliance.core.codes import Unavailable
from appliance.sandbox.docker import Docker
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Spec
from tests.support.home import engine
from tests.support.proxy import EngineProxy

pytestmark = pytest.mark.engine


@pytest.fixture
def container(docker, python, tmp_path):
    (sandbox := Sandbox.fresh(docker, Spec(python), tmp_path, {})).park()
    yield f"appliance-{sandbox.id}"
    sandbox.destroy()


def test_an_inspection_is_the_sdks(docker, container):
    ours, theirs = docker.inspect(container), engine().api.inspect_container(container)
    for found in ours, theirs:
        found["Mounts"].sort(key=str)
    assert ours == theirs
    assert docker.inspect(f"{container}-absent") is None


def test_an_inspection_waits_for_an_engine_that_is_away_and_works_once_it_is_back(container, monkeypatch):
    with EngineProxy() as proxy:
        monkeypatch.setenv("DOCKER_HOST", proxy.url)
        docker = Docker(timeout=10)
        for fault, words in (proxy.cut, "cannot be reached"), (proxy.hang, "does not answer"):
            assert docker.inspect(container)["State"]["Running"]
            fault()
            with pytest.raises(Unavailable, match=words):
                docker.inspect(container)
            proxy.mend()
        assert docker.inspect(container)["State"]["Running"]


class Failing(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = (200, b'{"ApiVersion": "1.41"}') if self.path == "/version" else self.server.answer
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize("answer", [(500, b'{"message": "no layer"}'), (200, b"<p>no layer")])
def test_an_error_from_an_engine_over_tcp_is_not_taken_for_an_inspection(monkeypatch, answer):
    with HTTPServer(("127.0.0.1", 0), Failing) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        with pytest.raises(Unavailable, match=r"the Docker engine failed: .*no layer"):
            Docker().inspect("any")
        server.shutdown()
