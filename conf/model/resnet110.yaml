_target_: hotloop.vision.resnet.ResNet
depth: 110
family: cifar
stem: cifar
width: 16  # channels of the first stage
unroll: auto  # compile each block apart, which runs faster; auto does so up to depth 20
precision: float32  # or bfloat16
