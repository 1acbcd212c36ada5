# @package _global_
defaults:
  - override /data: fashion_mnist
  - override /model: cnn
  - override /optimizer: adamw

model:
  dropout: 0.3
steps: 4000
every: 200
batch_size: 128
lr: 0.003
weight_decay: 0.1
