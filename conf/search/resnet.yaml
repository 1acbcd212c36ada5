# @package _global_
# An Optuna search for the resnet recipe. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1  # trials at once, with a launcher
    sampler:
      seed: 0
    params:
      lr: tag(log, interval(0.01, 1))
      weight_decay: tag(log, interval(1e-5, 0.01))
