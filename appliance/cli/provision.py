"""The admin's part of `climb start`: on a home, or through the `admin` service of a Compose project."""

import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from appliance.approval.signing import Signing
from appliance.cli.approve import approve_checked, await_opening
from appliance.cli.progress import copying
from appliance.client import ApplianceError, Client
from appliance.client.home import HomeClient
from appliance.core.published import Identity
from appliance.experiment.plan.provision import Admin
from appliance.experiment.plan.start import Check
from appliance.experiment.templates import ARGV
from appliance.home.layout import Home


@dataclass(frozen=True)
class _OnHome:
    home: Home
    image: str

    def add_route(self, name: str) -> None:
        from appliance.admin.routes import RouteOptions, add_route

        add_route(self.home, name, RouteOptions(self.image, ARGV))

    def add_dataset(self, name: str, folder: Path, *, sealed: bool, public: bool) -> None:
        from appliance.admin.datasets import add_dataset

        with copying(f"Reading {folder}") as progress:
            add_dataset(self.home, name, folder, sealed=sealed, public=public, progress=progress)


def _compose_command() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            asked = subprocess.run([*command, "version"], stdin=subprocess.DEVNULL, capture_output=True)
            if asked.returncode == 0:
                return command
    raise ApplianceError("there is no Compose: install Docker's compose plugin, or Debian's docker-compose")


@dataclass(frozen=True)
class _InCompose:
    """The service is shown one data set at a time, read-only, and never the key."""

    command: list[str]
    project: Path
    image: str

    def _run(self, *words: str) -> str:
        done = subprocess.run(
            [*self.command, "run", "--rm", "-T", *words],
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            # The command's own message, without the lines that Compose puts around it.
            own = re.search(r"^error: (.*(?:\n  .*)*)", done.stderr, re.MULTILINE)
            failed = f"Compose could not run the service `admin` in {self.project}:\n{done.stderr.strip()}"
            raise ApplianceError(own[1] if own else failed)
        return done.stdout

    def audience(self) -> str | None:
        try:
            published = self._run("--entrypoint", "cat", "admin", "/appliance/outbox/appliance.json")
            return Identity.read(published.encode()).audience
        except ValueError:
            return None

    def add_route(self, name: str) -> None:
        self._run("admin", "route", "add", name, f"--image={self.image}", "--", *ARGV)

    def add_dataset(self, name: str, folder: Path, *, sealed: bool, public: bool) -> None:
        if ":" in (source := str(folder.resolve())):
            raise ApplianceError(f"Compose cannot mount {source}, whose path has a colon; move it")
        options = ["--sealed"] * sealed + ["--public"] * public
        self._run("-v", f"{source}:/import:ro", "admin", "dataset", "add", *options, name, "/import")


def find_admin(client: Client, compose: Path | None, image: str) -> Admin:
    """The admin of the appliance that `client` speaks to. Any route that it adds runs in `image`."""
    if isinstance(client, HomeClient):
        from appliance.admin.access import require_admin

        require_admin(client.home)
        return _OnHome(client.home, image)
    if compose is None:
        raise ApplianceError(
            "a gateway cannot store data sets. Under Compose, add `--compose DIR`, the folder of "
            "compose.yaml. If the admin is someone else, they store them, and you use `climb plan`"
        )
    admin = _InCompose(_compose_command(), compose, image)
    if admin.audience() != client.identity().audience:
        raise ApplianceError(
            f"the Compose project in {compose} is not the appliance at this URL, so nothing was changed"
        )
    return admin


@dataclass(frozen=True)
class Approver:
    """The operator's part, as `approve` does it. It prints on stderr, since stdout is for the climb's id."""

    signing: Signing
    key: Path
    yes: bool

    def approve(self, climb_id: str, check: Check) -> None:
        with redirect_stdout(sys.stderr):
            approve_checked(
                self.signing,
                climb_id,
                self.key,
                self.yes,
                lambda snapshot: check(snapshot.job, snapshot.plan.signed_plan if snapshot.plan else None),
            )

    def await_opening(self, climb_id: str) -> None:
        await_opening(self.signing.client, climb_id)
