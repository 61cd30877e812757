"""Pure init and step pairs, and the driver that runs them as lanes of one batch."""
