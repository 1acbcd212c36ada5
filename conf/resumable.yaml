# What a recipe needs for checkpoints, sweeps in one program, and several devices.
defaults:
  - _self_
  - cluster: null

resume: null  # a run's folder, to continue it in place; auto: hydra.run.dir, if it holds a run
init: null  # a run's folder, whose weights a new run begins with
checkpoint:
  seconds: 60  # between saves; there is one at the end as well
  keep: 3  # the latest ones, besides the best; 0 saves none

sweep:  # train many members in one program
  seeds: null  # how many, or a list
  grid: true  # every combination; false pairs the lists up, entry by entry
  method: auto  # vmap, or map for one member at a time; auto is map on a CPU

devices: auto  # all, or how many on each machine; auto is one, but all for a sweep or a cluster
cluster: null  # slurm or manual: several processes as one job
