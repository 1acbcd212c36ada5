_target_: hotloop.vision.optimizers.constant
