"""Detection of contradictions between facts."""
