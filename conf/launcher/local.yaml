# @package _global_
# Each job in a process of its own, all at once. Needs the submitit extra.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  mode: MULTIRUN
  job:
    env_set:
      XLA_PYTHON_CLIENT_PREALLOCATE: "false"  # or the first job would take the whole GPU
  launcher:
    gpus_per_node: 1  # the first visible one, if any; without this, submitit hides them all
    timeout_min: 60  # then the job is saved, and requeued
