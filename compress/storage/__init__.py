"""The recall store for original outputs, and the log of token savings."""
