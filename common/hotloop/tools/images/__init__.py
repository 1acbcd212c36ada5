"""The commands for a saved classifier: `predict`, `evaluate` and `export`."""
