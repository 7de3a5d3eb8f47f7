"""Serves the toolsets over MCP."""
