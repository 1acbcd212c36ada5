# @package _global_
# For a GPU: 60 epochs. UNMEASURED: it has never been run to its end.
defaults:
  - override /data: fashion_mnist
  - override /model: resnet18

model:
  stem: cifar
  precision: bfloat16
  unroll: true
augment:
  pad: 2
  flip: true
  cutout: 8
steps: 12600
every: 210
batch_size: 256
lr: 0.2
