defaults: [tfds, _self_]
name: kmnist
