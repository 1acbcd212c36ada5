# What the recipes that train a model share.
defaults:
  - resumable
  - _self_

batch_size: ???  # examples in a step, over all devices
lr: ???  # the learning rate, at its peak
weight_decay: 0.0  # how strongly weights are drawn to zero

sweep:
  lr: null  # a list, or a range
  weight_decay: null  # a list, or a range
