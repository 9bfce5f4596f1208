"""Where a try runs: on the loop, or in one of the engine's threads."""
