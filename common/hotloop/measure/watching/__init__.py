"""The parts of `watch`, which looks at a program while it runs."""
