"""Calling a function in another Python: a new virtual environment, or one that exists."""
