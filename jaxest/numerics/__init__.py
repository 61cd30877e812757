"""Precision, pytrees and tracing: what every other layer assumes of JAX."""
