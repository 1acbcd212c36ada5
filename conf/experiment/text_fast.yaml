# @package _global_
# What a CPU learns of a book in a few seconds. Most of it is in the n-grams' embeddings.
defaults:
  - override /optimizer: muon

context: 32
layers: 1
width: 64
heads: 2
hidden: 128
tied: false
ngrams: 5

steps: 240
every: 240
batch_size: 32
lr: 0.015
weight_decay: 0.0
warmup: 0.0
cooldown: 0.8
clip: null
optimizer:
  beta: 0.8
  iterations: 4
  b1: 0.8
  b2: 0.99
sample_length: 0  # compiling the sampler would take as long as the training: use `hotloop sample`
