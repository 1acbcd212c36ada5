defaults:
  - run
  - training
  - _self_
  - data: digits
  - model: resnet20
  - optimizer: nesterov  # also sets lr and weight_decay
  - schedule: cosine
  - experiment: null

pretrained: null  # timm/resnet18.a1_in1k, timm/resnet50.a1_in1k, or a safetensors file
train: all  # or head, with pretrained or init

devices: all  # or how many of them share each batch
steps: 600
every: 100
batch_size: 64
accumulate: 1  # parts that a batch is cut into, to save memory
label_smoothing: 0.1  # share of each label that is spread over all classes
target_accuracy: null  # stop once validation accuracy reaches this
objective: valid_loss  # or valid_accuracy: ranks a sweep, and picks the best checkpoint

augment:
  _target_: hotloop.vision.augment.augment
  pad: null  # pixels that an image may shift; by default an eighth of its side
  flip: false  # left to right
  cutout: 0  # side of a square that is blacked out
