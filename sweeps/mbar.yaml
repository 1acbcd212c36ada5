# Compares MBAR's solvers by their iterations. Add input=PATH to the command.
name: mbar
project: hotloop
program: mbar
method: grid
metric:
  name: objective
  goal: minimize
parameters:
  solver:
    values: [newton, adaptive]
command:
  - hotloop
  - ${program}
  - logger=wandb
  - hydra.run.dir=outputs/${envvar:WANDB_SWEEP_ID}/${oc.env:WANDB_RUN_ID}
  - ${args_no_hyphens}
