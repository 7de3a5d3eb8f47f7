"""User operations other than a run, each defined once for all interfaces."""
