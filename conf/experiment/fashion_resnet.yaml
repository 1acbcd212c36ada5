# @package _global_
# For two CPU cores.
defaults:
  - override /data: fashion_mnist
  - override /model: resnet20

model:
  unroll: true
augment:
  pad: 1
  flip: true
steps: 6400
every: 800
