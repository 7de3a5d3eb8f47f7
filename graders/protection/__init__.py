"""Identify the tests, scripts and configuration that the control tree restores from the parent commit."""
