"""User input to checked arrays, and the one chunked sum over rows."""
