"""Frames are neither independent nor all from equilibrium: what to cut, and how errors widen."""
