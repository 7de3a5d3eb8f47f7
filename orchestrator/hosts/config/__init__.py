"""Edits the configuration files of MCP hosts, reversibly."""
