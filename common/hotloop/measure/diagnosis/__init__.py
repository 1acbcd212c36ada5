"""The parts of `diagnose`, which examines one step."""
