"""What a loop checks before it runs, and how it explains a run that fails."""
