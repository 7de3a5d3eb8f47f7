"""Integration with MCP host applications: `loomwork setup` and the session hooks."""
