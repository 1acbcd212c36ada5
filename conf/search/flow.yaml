# @package _global_
# An Optuna search for the flow recipe. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

grow: false  # so that a trial scores the model that it names

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1  # trials at once, with a launcher
    sampler:
      seed: 0
    params:
      lr: tag(log, interval(1e-3, 0.05))
      weight_decay: tag(log, interval(1e-3, 1))
      layers: range(2, 8)
