"""What a loop would launch on a GPU, read from XLA's compiler on a machine that needs none."""
