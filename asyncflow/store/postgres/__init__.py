"""A store in a PostgreSQL database, for engines on any number of machines."""
