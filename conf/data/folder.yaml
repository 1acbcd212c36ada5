_target_: hotloop.vision.data.load_folder
path: ???  # a folder per class, with or without train/, val/ and test/ above; or images and a CSV
labels: auto  # folders, or a CSV file
label_column: null  # of the CSV file, if its name is unusual; or a list of one-hot columns
split_column: auto  # or its name, or none
splits: auto  # folders or values, as in {train:a,test:b}; none if the folders are classes
range: null  # [black,white] of images with over 8 bits; by default, from their values
size: null  # side in pixels; null keeps one small size, and makes other images 64
split: picture  # by a hash, with its copies; count: an exact share of each class
group: null  # a column, or a pattern in the path: the images of a patient stay in one split
official: false  # true: its test split is a benchmark's, so also score all of that
valid: 0.1  # share of the training examples held out for validation
stream: null  # true: leave the images on disk; null: do so if there are several processes
