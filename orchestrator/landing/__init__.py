"""Commits verified work to the result branch, and detects reverts of it."""
