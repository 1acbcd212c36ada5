_target_: hotloop.vision.models.MLP
widths: [128]  # of the hidden layers
dropout: 0.0
