# @package _global_
# An Optuna search for the language_model recipe. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 30
    n_jobs: 1  # trials at once, with a launcher
    sampler:
      seed: 0
    params:
      lr: tag(log, interval(3e-4, 0.03))
      weight_decay: tag(log, interval(1e-3, 1))
