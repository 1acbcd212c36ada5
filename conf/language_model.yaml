defaults:
  - run
  - training
  - optimizer: optax_adamw
  - _self_
  - experiment: null

input: null  # text, JSONL, CSV, Parquet or token files, or a folder; by default, tales of animals
valid_input: null  # the text to score; by default a part of the input is held out
field: text  # of a table; null reads any file as plain text
valid_bytes: 131072  # to hold out, if that is under a tenth of the input
split: checked  # or unchecked, which leaves copies of the held-out text in the training text
stream: null  # read each batch from disk; by default, if the tokens take over 8 MiB
tokenizer: bytes  # bpe trains one; or a tokenizer.json, a name on Hugging Face, or none
vocabulary: null  # tokens that the model knows; by default the tokenizer's

pretrained: null  # a Llama's name on Hugging Face, or its folder; it sets the model's keys
context: 32  # tokens that the model sees at once
layers: 2  # blocks of attention and a perceptron
width: 32  # numbers that stand for a token
heads: 2  # of attention; must divide the width
kv_heads: null  # heads of keys and values, which the others share; by default as many
hidden: null  # a perceptron's width; by default 4 times the model's, or 3 times with a gate
perceptron: swiglu  # or squared_relu, relu
positions: rotary  # or learned
rope_base: 10000.0  # the slowest rotation takes about this many places for a radian
norm_epsilon: 1.0e-06  # added to a mean square before its root is taken
tied: true  # one matrix for the embedding and the logits
ngrams: 1  # with 3, the last two tokens and the last three get embeddings too
dropout: 0.0  # of what each attention and perceptron adds

steps: 6000
every: 1500
batch_size: 8  # windows of text in a step, over all devices and parts
lr: 0.003  # at its peak
weight_decay: 0.01  # with more, so small a model may never learn to attend
warmup: 0.05  # share of the steps in which the rate rises
cooldown: null  # share of the steps in which it falls linearly to 0; by default, all on a cosine
clip: 1.0  # the gradient's largest norm; null for any
accumulate: 1  # take each batch in this many parts, to save memory
precision: float32  # or bfloat16, for products on a GPU; the weights stay float32
remat: false  # compute each block again in the backward pass, to save memory
sharding: replicated  # or fsdp, which splits the weights and the optimizer over the devices

prompt: ""  # what each sample begins with
sample_length: 120  # tokens to write after each chunk; 0 writes none
temperature: 0.8  # 0 always takes the likeliest token; 1 draws as the model believes
top_k: null  # draw only among this many of the likeliest tokens
top_p: 1.0  # draw only among the likeliest that hold this probability
slide: null  # tokens that a sample's full window drops; by default an eighth of it
