"""Run a recipe's work in every loop mode, each in a process of its own, and show what it costs."""
