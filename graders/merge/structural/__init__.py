"""Resolves the conflicts that need no judgement, such as two insertions at one position."""
