"""Builds candidates and decides whether they may land."""
