"""Text formatting, redaction and stemming."""
