"""Tracks merge conflicts, and removes changes that are not an agent's work."""
