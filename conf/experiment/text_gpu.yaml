# @package _global_
# For a GPU, and a text of a few megabytes: the size of nanoGPT's model of Shakespeare.
# UNMEASURED: it has never been run to its end.
defaults:
  - override /optimizer: muon

context: 256
layers: 6
width: 384
heads: 6
hidden: 1024
dropout: 0.3
precision: bfloat16

steps: 1500
every: 250
batch_size: 64
lr: 0.003
weight_decay: 1.0
cooldown: 0.8
