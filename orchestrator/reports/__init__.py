"""Renders a run's journal entries for terminals, logs and CI."""
