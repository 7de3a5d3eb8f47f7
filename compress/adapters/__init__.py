"""Applies compression to hook payloads and API requests."""
