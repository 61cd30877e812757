"""The posterior: exact, on a grid, by Laplace's approximation, or by NUTS."""
