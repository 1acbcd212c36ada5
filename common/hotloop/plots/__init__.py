"""Figures from plain arrays. Nothing here imports JAX, so another process draws them quickly."""
