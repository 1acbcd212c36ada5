# @package _global_
# For a GPU: 30 epochs. UNMEASURED: it has never been run to its end.
defaults:
  - override /data: cifar10
  - override /model: resnet18

model:
  stem: cifar
  precision: bfloat16
  unroll: true
schedule:
  warmup: 0.2
augment:
  pad: 4
  flip: true
  cutout: 8
steps: 2610
every: 87
batch_size: 512
lr: 0.4
