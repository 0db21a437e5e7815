"""An earlier name, kept until its importers have moved."""

from appliance.client.facade import Client as Client
from appliance.client.waiting import poll as poll
