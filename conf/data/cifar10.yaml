defaults: [tfds, _self_]
name: cifar10
