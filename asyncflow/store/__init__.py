"""Where runs, logs and settings are kept: SQLite or PostgreSQL."""
