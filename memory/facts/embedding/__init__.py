"""The embedding model and vector index."""
