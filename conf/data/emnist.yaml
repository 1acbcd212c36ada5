defaults: [tfds, _self_]
name: emnist/balanced  # or byclass, bymerge, letters, digits, mnist
