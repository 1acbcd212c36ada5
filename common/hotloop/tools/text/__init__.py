"""Commands for a finished language model."""
