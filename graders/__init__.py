"""Decides whether work is done: verify, test results, the tamper guard, judge and review."""
