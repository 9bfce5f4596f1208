"""Measurements of the engine beside bare asyncio. Each figure is a ratio within one run."""
