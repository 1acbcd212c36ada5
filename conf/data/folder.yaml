_target_: hotloop.vision.data.load_folder
path: ???  # a folder per class, with or without train/, val/ and test/ above
size: null  # side in pixels; null keeps one small size, and makes other images 64
valid: 0.1  # share of the training examples held out for validation
stream: null  # true: leave the images on disk; null: do so if there are several processes
