# @package _global_
# Needs data.path=DIR. Downloads the weights on first use.
defaults:
  - override /data: folder
  - override /model: resnet18
  - override /optimizer: adamw

pretrained: timm/resnet${model.depth}.a1_in1k
data:
  size: 224
augment:
  flip: true
steps: 100
every: 10
batch_size: 16
lr: 0.001
weight_decay: 0.01
