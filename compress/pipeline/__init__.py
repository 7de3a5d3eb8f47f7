"""Selects, clips and renders the lines to retain."""
