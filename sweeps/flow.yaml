# Tunes the flow on its held-out likelihood. Add input=CHAIN to the command.
name: flow
project: hotloop
program: flow
method: bayes
run_cap: 20
metric:
  name: objective
  goal: minimize
parameters:
  lr:
    distribution: log_uniform_values
    min: 0.001
    max: 0.05
  layers:
    values: [2, 4, 8]
  width:
    values: [null, 64]
command:
  - hotloop
  - ${program}
  - logger=wandb
  - grow=false
  - hydra.run.dir=outputs/${envvar:WANDB_SWEEP_ID}/${oc.env:WANDB_RUN_ID}
  - resume=auto
  - ${args_no_hyphens}
