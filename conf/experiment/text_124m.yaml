# @package _global_
# For a GPU: GPT-2's size and tokenizer, as a Llama, on ten billion tokens of your input.
# UNMEASURED: it has never been run to its end.
tokenizer: openai-community/gpt2
context: 1024
layers: 12
width: 768
heads: 12
hidden: 2048
precision: bfloat16

steps: 19000
every: 100
batch_size: 512
accumulate: 16
lr: 0.0015
weight_decay: 0.1
warmup: 0.04
optimizer:
  b2: 0.95
valid_bytes: 4194304
