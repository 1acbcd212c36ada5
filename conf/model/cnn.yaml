_target_: hotloop.vision.models.CNN
channels: [32, 64]  # a convolution, a ReLU and a 2x2 average for each
kernel_size: 3  # side of each convolution's window
width: 256  # of the dense layer
dropout: 0.0
