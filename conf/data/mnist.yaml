defaults: [tfds, _self_]
name: mnist
