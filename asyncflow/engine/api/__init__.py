"""All that applications and the other packages import from the engine."""
