defaults: [tfds, _self_]
name: fashion_mnist
