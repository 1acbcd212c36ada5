# @package _global_
# A SLURM job array. Needs the submitit extra, and usually hydra.launcher.partition=NAME.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    gpus_per_node: 1
    cpus_per_task: 4
    mem_gb: 16
    timeout_min: 240
    signal_delay_s: 120  # to end the chunk and save, before the time is up
    max_num_timeout: 20  # times that a job is requeued
