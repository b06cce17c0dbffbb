"""HTTP: relaying, streaming and the MCP endpoint."""
