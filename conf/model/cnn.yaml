_target_: hotloop.vision.models.CNN
channels: [32, 64]  # a 3x3 convolution and a 2x2 average for each
width: 256  # of the dense layer
dropout: 0.0
