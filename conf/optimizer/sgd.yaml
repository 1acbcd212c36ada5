# @package _global_
lr: 0.05
weight_decay: 0.0
optimizer:
  _target_: hotloop.vision.optimizers.sgd
  momentum: 0.9  # share of the last step that is kept
  nesterov: false  # look ahead along the momentum
