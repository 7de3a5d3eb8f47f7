"""Prompts for worker, planner, judge and reviewer agents."""
