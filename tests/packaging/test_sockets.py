"""Set-up binds a socket on which the client's engine answers a container."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from scripts import sockets
from scripts.host import SetupError, engine_socket

pytestmark = pytest.mark.engine


@contextmanager
def another_engine(path):
    def answer():
        with suppress(OSError), listener.accept()[0] as connection:  # The test may end before it calls.
            connection.recv(4096)
            connection.sendall(b'HTTP/1.0 200 OK\r\n\r\n{"ID": "another"}')

    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield path


@pytest.mark.parametrize("seen_by_engine", ["nothing", "a dead socket"])
def test_a_clients_socket_that_a_container_cannot_use_gives_way_to_the_engines(
    tmp_path_factory, monkeypatch, seen_by_engine
):
    clients = tmp_path_factory.mktemp("vm") / "socket"
    if seen_by_engine == "a dead socket":
        socket.create_server(str(clients), family=socket.AF_UNIX).close()
    monkeypatch.setattr(sockets, "ENGINES_OWN", own := engine_socket())
    assert sockets.bindable(clients) == own


def test_another_engines_socket_is_never_chosen(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("vm")
    with another_engine(folder / "other") as other:
        monkeypatch.setattr(sockets, "ENGINES_OWN", other)
        with pytest.raises(SetupError, match=r"(?s)absent: .*does not exist.*other: another engine answers"):
            sockets.bindable(folder / "absent")
