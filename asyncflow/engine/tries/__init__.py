"""Runs an instance: its coroutine, its tries and their callbacks."""
