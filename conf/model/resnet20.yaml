_target_: hotloop.vision.resnet.ResNet
depth: 20
family: cifar
stem: cifar
width: 16  # channels of the first stage
unroll: false  # compile each block apart: slower to start, and perhaps faster to run
precision: float32  # or bfloat16
