"""A module for each engine, with `create(config)`. Each imports only its own engine."""
