"""Prompts and response parsers for the goal judge and the reviewer."""
