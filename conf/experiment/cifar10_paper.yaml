# @package _global_
# Section 4.2 of the ResNet paper, which reports 91.25% for depth 20.
# UNMEASURED: it has never been run to its end.
defaults:
  - override /data: cifar10
  - override /model: resnet20
  - override /optimizer: sgd
  - override /schedule: piecewise

data:
  valid: 0
augment:
  pad: 4
  flip: true
steps: 64000
every: 1000
batch_size: 128
lr: 0.1
weight_decay: 1.0e-4
label_smoothing: 0
