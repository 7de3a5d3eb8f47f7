"""The journal subscribers that fill memory from a run's events, without a model."""
