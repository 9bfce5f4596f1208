"""Keeps runs in a store, and shares them with the other engines on it."""
