"""Executors, which run an attempt, a check or a query locally or on worker nodes."""
