"""Fact and session operations."""
