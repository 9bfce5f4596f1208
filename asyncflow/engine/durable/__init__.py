"""What an engine with a store does beyond one without."""
