"""The HTTP API. A route returns its JSON itself, and names its model only for OpenAPI."""
