# @package _global_
lr: 0.005
weight_decay: 0.0
optimizer:
  _target_: hotloop.vision.optimizers.adam
  b1: 0.9
  b2: 0.999
