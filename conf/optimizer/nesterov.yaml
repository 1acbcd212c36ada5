# @package _global_
lr: 0.1
weight_decay: 5.0e-4
optimizer:
  _target_: hotloop.vision.optimizers.sgd
  momentum: 0.9
  nesterov: true
