"""The admin of an appliance under Compose, reached through the `admin` script of its checkout."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from appliance.client import Client
from appliance.client.views import Status
from appliance.core.codes import ApplianceError
from appliance.experiment.templates import ARGV


@dataclass(frozen=True)
class ComposeAdmin:
    """Each command writes to this process's stderr. The service sees one data set at a time, and no key."""

    script: Path
    image: str

    @classmethod
    def of(cls, client: Client, checkout: Path | None, image: str) -> Self:
        """The admin in `checkout`. Raises unless that is the appliance which `client` speaks to."""
        if checkout is None:
            raise ApplianceError(
                "a gateway cannot store data sets. Under Compose, add `--compose DIR`, the folder of "
                "compose.yaml. If the admin is someone else, they store them, and you use `climb plan`"
            )
        if not (admin := cls(checkout.resolve() / "admin", image)).script.is_file():
            raise ApplianceError(f"{checkout} has no script `admin`: give --compose the appliance's checkout")
        try:
            audience = Status.read(admin._call("status", "--json").stdout).audience
        except ValueError:
            raise ApplianceError(f"`{admin.script} status` failed, so nothing was changed") from None
        if audience != client.identity().audience:
            raise ApplianceError(
                f"the Compose project in {checkout} is not the appliance at this URL, so nothing was changed"
            )
        return admin

    def _call(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        command = [sys.executable, str(self.script), *words]
        return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    def _add(self, what: str, *words: str) -> None:
        if self._call(what, "add", *words).returncode:
            raise ApplianceError(f"`{self.script} {what} add` failed, as it says above")

    def add_route(self, name: str) -> None:
        self._add("route", name, f"--image={self.image}", "--", *ARGV)

    def add_dataset(self, name: str, folder: Path, *, sealed: bool, public: bool) -> None:
        self._add("dataset", name, str(folder.resolve()), *["--sealed"] * sealed, *["--public"] * public)
