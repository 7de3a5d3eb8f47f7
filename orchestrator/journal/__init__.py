"""The journal of all runs: typed events, and the tables that are derived from them."""
