# @package _global_
lr: 1.0  # the largest step size
weight_decay: 0.0
optimizer:
  _target_: hotloop.vision.optimizers.armijo
  slope: 0.1  # share of the predicted fall in loss that a step must deliver
  shrink: 0.8  # factor on the step size after a failed try
  tries: 15  # most shrinks in a step
