"""One run's state, and the decisions about it. It runs no task and reads no store."""
