"""Finds what shows that a task was done, and which of its changed lines no test executes."""
