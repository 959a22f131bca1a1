"""The calculator of the recipe calculator-nano, as an MCP server on stdio."""

import re

from mcp.server import MCPServer

server = MCPServer("calculator", log_level="CRITICAL")


@server.tool()
def calc(expression: str) -> str:
    """Works out a+b or a-b."""
    parts = re.fullmatch(r"(\d+)([+-]\d+)", expression)
    return str(int(parts[1]) + int(parts[2])) if parts else "use a+b or a-b"


server.run()
