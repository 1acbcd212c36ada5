_target_: hotloop.vision.models.MLP
widths: [64]  # of the hidden layers
dropout: 0.0  # share of the hidden units dropped in training
