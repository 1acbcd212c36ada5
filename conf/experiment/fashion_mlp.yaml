# @package _global_
defaults:
  - override /data: fashion_mnist
  - override /model: mlp
  - override /optimizer: adamw

model:
  widths: [300, 100]
  dropout: 0.2
steps: 12000
every: 500
batch_size: 128
lr: 0.002
weight_decay: 0.05
