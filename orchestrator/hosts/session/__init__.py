"""Handles the hook events of a host session."""
