"""A flow with something else: another experiment, or a likelihood to reweight it by."""
