"""Everything that listens on a socket or stdio: MCP, hooks, the proxy and the dashboard."""
