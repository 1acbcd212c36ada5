# The same training in each loop, to compare utilization and speed.
name: loop
project: hotloop
program: image_classif
method: grid
metric:
  name: utilization
  goal: maximize
parameters:
  loop:
    values: [manual, jit, scan, graph]
command:
  - hotloop
  - ${program}
  - logger=wandb
  - hydra.run.dir=outputs/${envvar:WANDB_SWEEP_ID}/${oc.env:WANDB_RUN_ID}
  - steps=1000
  - every=100
  - ${args_no_hyphens}
