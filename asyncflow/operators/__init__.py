"""Built-in operators and decorators. They use the same API as a user's own operator."""
