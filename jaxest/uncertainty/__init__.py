"""Intervals, tests and comparisons, from any `Fit`."""
