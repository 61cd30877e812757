"""From a model and data to a checked `Fit`."""
