"""An agent's tools, over the Model Context Protocol. None of them approves, drops a receipt or rejects."""

from appliance.mcp.server import build_server
from appliance.mcp.tools import Tools

__all__ = ["Tools", "build_server"]
