"""Pictures of results. Importing this layer registers them; matplotlib is imported when a figure is first made."""

from jaxest.plots import fit, others, posterior  # noqa: F401
