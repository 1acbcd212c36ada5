_target_: hotloop.vision.optimizers.cosine
warmup: 0.05  # share of the steps
final: 0.0  # share of lr at the end
