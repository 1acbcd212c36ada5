"""Whether an estimate can be trusted."""
