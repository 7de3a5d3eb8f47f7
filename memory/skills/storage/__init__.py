"""Persistent state of the skill library: the git registry, its remote, links and run logs."""
