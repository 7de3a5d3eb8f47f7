"""Metric goals: reading a command's value, deciding whether it improved, and protecting the measurement."""
