"""States, events, trigger rules and errors. Nothing here does I/O."""
