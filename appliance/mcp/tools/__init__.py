"""The tools. Each public method is one, and its docstring is what the model reads."""

from appliance.mcp.tools.climbs import ClimbTools
from appliance.mcp.tools.grants import GrantTools
from appliance.mcp.tools.jobs import JobTools
from appliance.mcp.tools.listings import ListingTools
from appliance.mcp.tools.results import ResultTools


class Tools(JobTools, ResultTools, ListingTools, GrantTools, ClimbTools):
    """All of them, for one agent."""
