"""Messages between the operator and a run."""
