"""Patterns for comments and strings. Closing delimiters are optional, so invalid files cannot backtrack."""

LINE_COMMENT = r"//[^\n]*+"
BLOCK_COMMENT = r"/\*(?:[^*]++|\*(?!/))*+(?:\*/)?"


def build_string_pattern(quote: str) -> str:
    """Return a pattern for a string that ends at `quote` or at the end of the line."""
    return rf"{quote}(?:[^{quote}\\\n]++|\\[\s\S])*+{quote}?"


def build_triple_quoted_pattern(quote: str) -> str:
    return rf"{quote * 3}(?:[^{quote}\\]++|\\[\s\S]|{quote}(?!{quote * 2}))*+(?:{quote * 3})?"


STRING_LITERAL = build_string_pattern('"') + "|" + build_string_pattern("'")
