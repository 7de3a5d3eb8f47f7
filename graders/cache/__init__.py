"""Keeps check results across runs, keyed by everything that is known to decide a result."""
