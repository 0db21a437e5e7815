"""An agent's tools, over the Model Context Protocol. None of them approves, drops a receipt or rejects."""

from appliance.mcp.jobs import MAX_LISTED, MAX_WAIT_SECONDS
from appliance.mcp.reading import MAX_READ_BYTES
from appliance.mcp.server import build_server
from appliance.mcp.tools import Tools

__all__ = ["MAX_LISTED", "MAX_READ_BYTES", "MAX_WAIT_SECONDS", "Tools", "build_server"]
