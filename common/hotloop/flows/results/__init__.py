"""What a fitted flow says of the posterior, and how that is shown."""
