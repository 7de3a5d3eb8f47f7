"""Dialect-independent parsing of goal files: Markdown blocks, labels, checkboxes and front matter."""
