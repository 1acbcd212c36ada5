# @package _global_
lr: 1.0  # the largest step size
weight_decay: 0.0
optimizer:
  _target_: hotloop.vision.optimizers.polyak
  f_min: 0.0  # a lower bound on the loss
