"""The admin and the operator whom `climb start` calls on."""

from dataclasses import dataclass
from pathlib import Path

from appliance.approval.delivery import await_opening
from appliance.approval.operator import Operator
from appliance.cli.progress import copying
from appliance.client import Client
from appliance.experiment.plan.compose import ComposeAdmin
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


def find_admin(client: Client, compose: Path | None, image: str) -> Admin:
    """The admin of the appliance that `client` speaks to. Any route that it adds runs in `image`."""
    if client.home:
        from appliance.admin.access import require_admin

        require_admin(client.home)
        return _OnHome(client.home, image)
    return ComposeAdmin.of(client, compose, image)


@dataclass(frozen=True)
class OperatorApprover:
    """The operator's part, as `approve` does it."""

    operator: Operator

    def approve(self, climb_id: str, check: Check) -> None:
        self.operator.approve_checked(
            climb_id,
            lambda snapshot: check(snapshot.job, snapshot.plan.signed_plan if snapshot.plan else None),
        )

    def await_opening(self, climb_id: str) -> None:
        await_opening(self.operator.signing.client, self.operator.meters, climb_id)
