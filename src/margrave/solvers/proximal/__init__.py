"""Penalties with an L1 part, by the proximal Newton method."""
