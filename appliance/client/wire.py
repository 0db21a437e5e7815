"""An earlier name, kept until its importers have moved."""

from appliance.client.http.wire import API as API
