"""Persistence of facts and session notes."""
