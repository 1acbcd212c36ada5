# @package _global_
# An Optuna search for the mbar recipe. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 4
    n_jobs: 1  # trials at once, with a launcher
    sampler:
      seed: 0
    params:
      solver: choice(newton, adaptive)
