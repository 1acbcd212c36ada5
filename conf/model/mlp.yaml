_target_: hotloop.vision.models.MLP
widths: [64]  # of the hidden layers
dropout: 0.0
