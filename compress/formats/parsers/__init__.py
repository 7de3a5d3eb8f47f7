"""Parsers for program output. Each ranks the lines that it recognizes and leaves the others UNKNOWN."""
