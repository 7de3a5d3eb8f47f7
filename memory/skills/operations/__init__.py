"""The operations behind `loomwork skill`. Each takes a `Library` as its first argument."""
