"""The `Agent` interface and its implementations."""
