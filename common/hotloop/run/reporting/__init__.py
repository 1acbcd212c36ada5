"""What a run writes for people to read: metrics, samples and plots."""
