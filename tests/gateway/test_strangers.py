"""Whoever has no token cannot hold up whoever has one."""

import os
import socket
from contextlib import ExitStack, suppress

import anyio
import pytest

from appliance.client.http.wire import API
from appliance.gateway.pace import Shared
from tests.gateway.support import UNPRIVILEGED, bare_home
from tests.support.gateway import Gateway

HALF_A_HEAD = b"GET /metrics HTTP/1.1\r\nHost: gate"
SCRAPE = HALF_A_HEAD + b"way\r\n\r\n"


def sending(gateway, data):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=120)
    connection.sendall(data)
    return connection


def until_closed(connection):
    """All that the gateway sends. It times out if the gateway never closes the connection."""
    data = b""
    with connection, suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 16):
            data += chunk
    return data


def test_scrapes_that_hang_hold_up_neither_a_token_nor_the_health_check(own_gateway):
    totals, client = own_gateway.home.metrics, own_gateway.client("agent")
    published = totals.read_bytes()
    totals.unlink()
    os.mkfifo(totals)
    for _ in range(60):
        sending(own_gateway, SCRAPE).close()
    # This returns once a scrape has opened the pipe, and leaves that scrape waiting for bytes.
    with totals.open("wb") as pipe:
        assert client.submit("python", id="job") == client.pending()[0].id
        assert own_gateway.http("viewer").get(f"{own_gateway.url}/healthz").status_code == 200
        totals.unlink()
        totals.write_bytes(published)
        pipe.write(published)
    assert (
        "appliance_pending_requests 1.0" in own_gateway.http("viewer").get(f"{own_gateway.url}/metrics").text
    )


def test_all_who_wait_share_one_result_which_was_begun_after_they_asked():
    results = []

    async def main():
        shared = Shared(iter(range(100)).__next__)

        async def ask():
            results.append(await shared.get())

        async with anyio.create_task_group() as tasks:
            for _ in range(50):
                tasks.start_soon(ask)
        await ask()

    anyio.run(main)
    assert len(set(results[:50])) <= 2 and results[50] == max(results[:50]) + 1


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """A gateway with 128 descriptors, whose patience with strangers is a few seconds."""
    prelude = f"""{UNPRIVILEGED}
import resource
from appliance.gateway import connections
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
connections.HEAD_SECONDS = 5
"""
    with Gateway(bare_home(tmp_path_factory.mktemp("strict")), prelude) as gateway:
        yield gateway


def test_a_connection_that_shows_no_token_is_closed_and_one_that_has_is_not(strict):
    job_id = strict.client("agent").submit("python")
    signed = f"HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {strict.token('viewer')}\r\n"
    waiting = sending(strict, f"GET {API}/jobs/{job_id}/logs?follow=600 {signed}\r\n".encode())
    assert waiting.recv(1 << 16).startswith(b"HTTP/1.1 200")
    once_known = sending(strict, f"GET {API}/bearer {signed}\r\n".encode())
    assert once_known.recv(1 << 16).startswith(b"HTTP/1.1 200")
    once_known.sendall(HALF_A_HEAD)
    endless_body = f"POST {API}/receipts HTTP/1.1\r\nHost: gateway\r\nContent-Length: 99\r\n\r\n".encode()
    strangers = [sending(strict, data) for data in (b"", HALF_A_HEAD, endless_body)]
    assert strangers[2].recv(1 << 16).startswith(b"HTTP/1.1 401")
    strangers[2].sendall(b"x")

    assert not any(b"HTTP/1.1" in until_closed(each) for each in (once_known, *strangers))

    strict.home.job(job_id).path.mkdir()
    strict.home.job(job_id).stdout.write_text("still here")
    with waiting:
        assert b"still here" in waiting.recv(1 << 16)


def test_strangers_cannot_take_all_descriptors(strict):
    with ExitStack() as stack:
        for _ in range(10):
            for _ in range(20):
                stack.enter_context(sending(strict, HALF_A_HEAD))
            assert strict.client("viewer").identity().audience == "test"
        assert len(os.listdir(f"/proc/{strict.process.pid}/fd")) < 100
    assert "Too many open files" not in strict.log()
