"""Collects per-test results from the runners that a verify command starts."""
