# @package _global_
lr: 0.005
weight_decay: 0.1
optimizer:
  _target_: hotloop.vision.optimizers.adamw
  b1: 0.9
  b2: 0.999
