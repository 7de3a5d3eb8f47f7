"""Document reading and file change detection."""
