"""Fact retrieval and ranking."""
