_target_: hotloop.vision.resnet.ResNet
depth: 20  # layers: 6n + 2 in the cifar family; 18, 34, 50, 101 or 152 in the other
family: cifar  # with three stages; or imagenet, with four
stem: cifar  # or imagenet, which shrinks each side to a quarter
width: 16  # channels of the first stage
unroll: auto  # compile each block apart, which runs faster; auto does so up to depth 20
precision: float32  # or bfloat16
