"""The commands that are not generated from a toolset."""
