"""Output formats. A format assigns a rank to each line, and never changes a line's text."""
