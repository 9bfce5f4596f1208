"""Limits on how much runs at once, and on how much of the loop it takes. It knows no run."""
