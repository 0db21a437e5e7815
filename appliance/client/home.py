"""An earlier name, kept until its importers have moved."""

from pathlib import Path

from appliance.client.facade import Client
from appliance.client.local.transport import LocalTransport
from appliance.home.layout import Home


class HomeClient(Client):
    home: Home

    def __init__(self, root: Path) -> None:
        super().__init__(LocalTransport(Home(root)))
