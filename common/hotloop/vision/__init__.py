"""Image classification: data sets, models, optimizers, scores and plots."""
