_target_: hotloop.vision.data.load_digits
valid: 0.1  # share of the training examples held out for validation
