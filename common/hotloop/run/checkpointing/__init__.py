"""A run's state on disk: saved, resumed, and taken as another run's start."""
