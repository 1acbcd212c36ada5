"""`loop=auto`: race the loops on this device before a run, and remember the winner."""
