# @package _global_
# Each job in a process of its own, all at once. Needs the submitit extra.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  mode: MULTIRUN
  launcher:
    timeout_min: 60  # then the job is saved, and requeued
