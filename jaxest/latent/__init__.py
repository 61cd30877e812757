"""Models with latent variables, their E steps and their starts."""
