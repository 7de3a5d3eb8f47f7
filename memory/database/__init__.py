"""SQLite storage, schema and migrations."""
