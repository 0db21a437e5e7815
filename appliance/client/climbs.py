"""An earlier name, kept until its importers have moved."""

from appliance.client.local.climbs import *  # noqa: F403
