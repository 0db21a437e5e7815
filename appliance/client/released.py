"""An earlier name, kept until its importers have moved."""

from appliance.client.fetch import require_out as require_out
