"""Built-in distributions, one to a file."""
