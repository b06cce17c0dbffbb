"""HTTP and nothing else: admitting, relaying, streaming and the MCP endpoint."""
