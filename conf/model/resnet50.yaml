_target_: hotloop.vision.resnet.ResNet
depth: 50
family: imagenet
stem: imagenet  # or cifar, which keeps the size of small images
width: 64  # channels of the first stage
unroll: false  # compile each block apart: slower to start, and perhaps faster to run
precision: float32  # or bfloat16
