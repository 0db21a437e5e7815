"""Run the gateway in the foreground."""

import logging
import os
import signal
import socket

import uvicorn

from appliance.core.codes import ApplianceError
from appliance.gateway.app import check_config, create_app
from appliance.gateway.connections import Connection
from appliance.gateway.problems import log
from appliance.gateway.upload import sweep
from appliance.home.layout import Home


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ApplianceError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Connections inherit this. Without it each answer's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(home: Home, host: str, port: int) -> None:
    if not all(map(os.path.isdir, (home.config, home.queue, home.inbox, home.outbox))):
        raise ApplianceError(
            f"{home.root} is not a home: the gateway needs its config/, queue/, inbox/ and outbox/. "
            "`appliance init` makes them"
        )
    check_config(home)
    sweep(home)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # The sender is told what is wrong with an upload.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
    config = uvicorn.Config(
        create_app(home, lambda: server.should_exit),
        http=Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than httpx keeps an idle connection, so that it never sends on one that is being closed.
        timeout_keep_alive=15,
        timeout_graceful_shutdown=5,
    )
    server: uvicorn.Server = uvicorn.Server(config)
    # uvicorn raises the signal again after it has shut down, which would end the process with a failure.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    with _listen(host, port) as listener:
        log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        server.run([listener])
