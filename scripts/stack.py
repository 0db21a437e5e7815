"""Drive one Compose project, with either Compose."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from scripts import holds
from scripts.host import ROOT, SetupError, run, say, succeeds

PLUGIN = ("docker", "compose")
STANDALONE = ("docker-compose",)

_START_SECONDS = 120
# A worker that is being replaced spends nothing more, launches what it has spent for, and is then killed.
_HANDOVER_SECONDS = 10
# About the longest that a client can wait on a socket.
_DRAIN_SECONDS = 24 * 86400
_PAGES = {"gateway": 8470, "prometheus": 9090, "grafana": 3000}


def find_compose() -> tuple[str, ...]:
    for command in (PLUGIN, STANDALONE):
        if succeeds(*command, "version"):
            return command
    raise SetupError("there is no Compose: install Docker's compose plugin, or Debian's docker-compose")


def apart(project: str) -> dict[str, str]:
    """Settings under which a project shares no volume, port or override with the one in `.env`."""
    settings = {"COMPOSE_PROJECT_NAME": project, "COMPOSE_FILE": "compose.yaml", "COMPOSE_PROFILES": ""}
    with ExitStack() as held:
        for service in _PAGES:
            listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            settings[f"{service.upper()}_PORT"] = str(listener.getsockname()[1])
    return settings


class Stack:
    """`settings` win over `.env`."""

    def __init__(self, settings: dict[str, str], command: tuple[str, ...] | None = None) -> None:
        self.settings = settings
        self.command = command or find_compose()

    def compose(self, *arguments: str, stdin: str = "") -> str:
        return run(*self.command, *arguments, stdin=stdin, env=self.settings)

    def admin(self, *arguments: str, stdin: str = "") -> str:
        return self.compose("run", "--rm", "-T", "admin", *arguments, stdin=stdin)

    def attach_admin(
        self, *arguments: str, options: Sequence[str] = (), stdin: bytes | None = None, capture: bool = False
    ) -> subprocess.CompletedProcess[bytes]:
        """Run an admin's command on this process's own streams, but for `stdin` and a captured stdout."""
        has_terminal = stdin is None and not capture and sys.stdin.isatty() and sys.stdout.isatty()
        name = f"appliance-admin-{os.urandom(4).hex()}"
        options = ["--rm", f"--name={name}", *([] if has_terminal else ["-T"]), *options]
        try:
            return subprocess.run(
                [*self.command, "run", *options, "admin", *arguments],
                input=stdin,
                stdout=subprocess.PIPE if capture else None,
                cwd=ROOT,
                env={"COMPOSE_PROGRESS": "quiet"} | os.environ | self.settings,
            )
        except KeyboardInterrupt:
            # Compose would leave the command running. This gives it time to clean up.
            succeeds("docker", "stop", "-t", "120", name)
            succeeds("docker", "rm", name)
            raise

    def container(self, service: str) -> str:
        """Its id, or nothing if the service has no container."""
        return self.compose("ps", "--quiet", "--all", service)

    def is_running(self, service: str) -> bool:
        states = [
            run("docker", "inspect", "--format={{.State.Status}}", each)
            for each in self.container(service).split()
        ]
        return "running" in states or "restarting" in states

    def url(self, service: str) -> str:
        return "http://" + self.compose("port", service, str(_PAGES[service]))

    def start(self, signer: str | None) -> None:
        """Start every service, and trust the public key `signer`."""
        say("Starting the stack; any running jobs go on")
        self.compose("up", "--detach", "--no-build", f"--timeout={_HANDOVER_SECONDS}")
        if signer is not None:
            self.admin("signer", "add", "-", stdin=signer)
        for service in ("worker", "gateway"):
            self._wait_until_healthy(service)

    def stop_worker(self) -> None:
        say("Stopping the worker, once any running jobs have ended; `appliance status` lists them")
        self.compose("stop", f"--timeout={_DRAIN_SECONDS}", "worker")

    def destroy(self) -> None:
        """Remove the containers, the home and its tags. `settings` must name the project."""
        config = f"{self.settings['COMPOSE_PROJECT_NAME']}_config"
        holder = holds.holder_of(config) if succeeds("docker", "volume", "inspect", config) else None
        self.compose("down", "--volumes")
        if holder:
            holds.let_go(holder)

    def _wait_until_healthy(self, service: str) -> None:
        """Run the health check now, which the engine would first do after half a minute."""
        container = self.container(service)
        _, *check = json.loads(
            run("docker", "inspect", "--format={{json .Config.Healthcheck.Test}}", container)
        )
        deadline = time.monotonic() + _START_SECONDS
        while not succeeds("docker", "exec", container, *check):
            if time.monotonic() > deadline:
                logs = self.compose("logs", "--tail=20", service)
                raise SetupError(f"the {service} is not healthy after {_START_SECONDS} s:\n{logs}")
            time.sleep(0.5)

    def pages(self) -> str:
        return "\n".join(
            f"  {service:<11} {self.url(service) if self.container(service) else 'not started'}"
            for service in _PAGES
        )
