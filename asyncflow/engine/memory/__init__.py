"""Keeps runs in memory."""
