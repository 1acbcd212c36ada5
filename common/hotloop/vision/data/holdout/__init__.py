"""Which images are held out, and which of those a model may be scored on."""
