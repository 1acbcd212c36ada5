_target_: hotloop.vision.optimizers.piecewise
at: [0.5, 0.75]  # shares of the steps
factor: 0.1  # on lr, at each of those
