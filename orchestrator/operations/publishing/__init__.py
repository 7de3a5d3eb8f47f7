"""Pushes a goal's result, and opens or updates its pull requests."""
