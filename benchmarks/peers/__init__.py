"""The tools that we race, each set up as its own users would, and at its best."""
