defaults:
  - run
  - training
  - _self_
  - data: digits
  - model: mlp
  - optimizer: adamw  # also sets lr and weight_decay
  - schedule: cosine
  - experiment: null

train: all  # or head, with init
steps: 5000
every: 1000
batch_size: 32
target_accuracy: null  # stop once validation accuracy reaches this
objective: valid_loss  # or valid_accuracy: ranks a sweep, and picks the best checkpoint
