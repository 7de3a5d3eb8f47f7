"""Identifies tests by their content, so that a test that moved or was renamed is still the same test."""
