"""Fetching, preparing and reading the files of TensorFlow Datasets, without TensorFlow."""
