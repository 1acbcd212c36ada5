defaults: [run, training, _self_]
steps: 200
every: 10
batch_size: 1
lr: 0.03
target: null
objective: valid_loss
