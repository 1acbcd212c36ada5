_target_: hotloop.vision.data.load_tfds
name: ???  # name[/config][:version]
path: null  # null: $TFDS_DATA_DIR, or ~/tensorflow_datasets
train_split: train  # may be a slice, such as train[:10%]
test_split: null  # null: the set's own test or validation split, or a fifth of train_split
size: null  # side in pixels; null keeps one small size, and makes other images 64
upright: true  # false: EMNIST as it is stored, transposed and with numbers for classes
split: picture  # by a hash, with its copies; count: an exact share of each class
valid: 0.1  # share of the training examples held out for validation
download: true  # false never reaches the network
stream: null  # true: leave the images on disk; null: do so if there are several processes
