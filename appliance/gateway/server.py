"""Run the gateway in the foreground."""

import logging
import os
import signal
import socket
from contextlib import ExitStack

import uvicorn

from appliance.core.codes import ApplianceError
from appliance.gateway.app import check_config, create_app
from appliance.gateway.connections import Connection
from appliance.gateway.problems import log
from appliance.gateway.upload import sweep
from appliance.home.layout import Home

Address = tuple[str, int]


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


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(home: Home, address: Address, metrics_address: Address | None) -> None:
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
    with ExitStack() as stack:
        listeners, metrics_port = [stack.enter_context(_listen(*address))], None
        if metrics_address:
            listeners.append(stack.enter_context(_listen(*metrics_address)))
            port, metrics_port = (each.getsockname()[1] for each in listeners)
            # Requests are told apart by their port alone.
            if metrics_port == port:
                raise ApplianceError(f"--listen and --metrics-listen both have the port {port}; change one")
            log.info("metrics for Prometheus on %s/metrics", _url(listeners[1]))
        _run(home, listeners, metrics_port)


def _run(home: Home, listeners: list[socket.socket], metrics_port: int | None) -> None:
    config = uvicorn.Config(
        create_app(home, lambda: server.should_exit, metrics_port),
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
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, server.handle_exit)
    log.info("listening on %s", _url(listeners[0]))
    server.run(listeners)
