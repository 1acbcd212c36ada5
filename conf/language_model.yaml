defaults:
  - run
  - training
  - _self_

input: null  # a text file, whose end is held out; by default, one-line tales of animals

context: 32  # bytes that the model sees at once
layers: 2  # blocks of attention and a perceptron
width: 32  # numbers that stand for a byte
heads: 2  # of attention; must divide the width
dropout: 0.0  # of what each attention and perceptron adds

steps: 6000
every: 1500
batch_size: 8  # windows of text in a step, over all devices
lr: 0.003  # AdamW's, after a warm-up over 5% of the steps; it then falls to 0
weight_decay: 0.01  # with more, so small a model may never learn to attend

prompt: ""  # what each sample begins with
sample_length: 120  # bytes to write after each chunk; 0 writes none
temperature: 0.8  # 0 always takes the likeliest byte; 1 draws as the model believes
