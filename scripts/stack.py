"""Drive one Compose project, with either Compose."""

import socket
import time
from contextlib import ExitStack

from scripts import holds
from scripts.host import SetupError, run, say, succeeds
from scripts.images import tag

PLUGIN = ("docker", "compose")
STANDALONE = ("docker-compose",)

_START_SECONDS = 120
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

    def container(self, service: str) -> str:
        """Its id, or nothing if the service has no container."""
        return self.compose("ps", "--quiet", "--all", service)

    def url(self, service: str) -> str:
        return "http://" + self.compose("port", service, str(_PAGES[service]))

    def start(self, signer: str | None) -> None:
        """Start every service, trust the public key `signer`, and give a new home the route `python`."""
        say("Starting the stack; a worker that is being replaced first finishes its jobs")
        self.compose("up", "--detach", "--no-build")
        if signer is not None:
            self.admin("init", "--signer", "-", stdin=signer)
        if not self.admin("route", "list"):
            argv = ["/usr/bin/python3", "/input/main.py"]
            self.admin("route", "add", "python", "--image", tag("python"), "--", *argv)
        self.wait_until_healthy()

    def destroy(self) -> None:
        """Remove the containers, the home and its tags. `settings` must name the project."""
        config = f"{self.settings['COMPOSE_PROJECT_NAME']}_config"
        holder = holds.holder_of(config) if succeeds("docker", "volume", "inspect", config) else None
        self.compose("down", "--volumes")
        if holder:
            holds.let_go(holder)

    def wait_until_healthy(self) -> None:
        """Run the health checks now, which the engine would first do after half a minute."""
        for service in ("worker", "gateway"):
            container = self.container(service)
            template = "{{range .Config.Healthcheck.Test}}{{println .}}{{end}}"
            _, *check = run("docker", "inspect", "--format", template, container).splitlines()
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
