"""Runs child processes with an owner tag, timeouts and a bounded log."""
