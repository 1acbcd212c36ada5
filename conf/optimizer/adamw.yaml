# @package _global_
lr: 0.005
weight_decay: 0.1
optimizer:
  _target_: hotloop.vision.optimizers.adamw
  b1: 0.9  # decay of the gradient's running mean
  b2: 0.999  # decay of its running square
