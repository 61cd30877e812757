"""Parameters, the protocol that every model follows, and user-written models."""
