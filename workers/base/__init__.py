"""Errors, files, secrets, serialization and text helpers that every package can import."""
