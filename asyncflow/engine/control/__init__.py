"""Starts, finds and steers runs, wherever they are kept."""
