_target_: hotloop.vision.data.load_idx
path: ???  # the folder with train-images-idx3-ubyte[.gz] and the others
upright: true  # false: EMNIST as it is stored, transposed and with numbers for classes
split: picture  # by a hash, with its copies; count: an exact share of each class
valid: 0.1  # share of the training examples held out for validation
stream: null  # true: leave the images on disk; null: do so if there are several processes
