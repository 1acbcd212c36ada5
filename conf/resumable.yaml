# What a recipe needs for checkpoints, sweeps in one program, and several devices.
defaults:
  - _self_
  - cluster: null

resume: null  # a run's folder, to continue it in place; auto: hydra.run.dir, if it holds a run
init: null  # a run's folder, whose weights a new run begins with
checkpoint:
  seconds: null  # between saves; by default 60, or more if saving would take over 1% of the time
  keep: 3  # the latest ones, besides the best; 0 saves none

sweep:  # train many members together; add any key, as in sweep.model.dropout=[0,0.2]
  seeds: null  # how many, or a list
  grid: true  # every combination; false pairs the lists up, entry by entry
  random: null  # draw this many settings from the lists, and from ranges such as log_uniform(1e-4,1)
  halving: null  # 3 keeps the best third of the settings at each cut
  first_cut: null  # its step; by default the first chunk's end after a tenth of the steps
  method: auto  # vmap, or map for one member at a time; auto is map on a CPU

devices: auto  # all, or how many on each machine; auto is one, but all for a sweep or a cluster
cluster: null  # slurm or manual: several processes as one job
