"""A sample project and a scripted agent, for a first run that costs nothing."""
