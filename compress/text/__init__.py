"""Text primitives: lines, markers, token counts and excerpts."""
