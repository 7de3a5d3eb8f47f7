"""The git command runner, and operations on objects and refs."""
