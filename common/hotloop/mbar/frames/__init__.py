"""A simulation as frames in time: where each came from, and which are independent."""
