"""Pure functions that decide a run's next action, and the loop that applies their decisions."""
