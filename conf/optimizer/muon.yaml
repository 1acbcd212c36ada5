# @package _global_
lr: 0.005
weight_decay: 0.1
optimizer:
  _target_: hotloop.text.optimizers.muon
  beta: 0.95  # decay of the momentum that is made orthogonal
  iterations: 5  # of Newton and Schulz's method, which does that
  adam_for: [embed, places, ngrams, head]  # layers whose matrices get Adam, as all other shapes do
  adam_scale: 1.0  # Adam's rate, against lr
  b1: 0.9  # decay of the gradient's running mean
  b2: 0.95  # decay of its running square
