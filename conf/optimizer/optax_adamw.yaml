# @package _global_
# Optax's own, which decays every weight.
lr: 0.003
weight_decay: 0.01
optimizer:
  _target_: optax.adamw
  b1: 0.9  # decay of the gradient's running mean
  b2: 0.99  # decay of its running square
