"""Where runs, logs and settings are kept: SQLite, in WAL mode and with fsync."""
