_target_: hotloop.vision.resnet.ResNet
depth: 34
family: imagenet
stem: imagenet  # or cifar, which keeps the size of small images
width: 64  # channels of the first stage
unroll: auto  # compile each block apart, which runs faster; auto does so up to depth 20
precision: float32  # or bfloat16
