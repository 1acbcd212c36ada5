# Tunes the ResNet on its validation loss.
name: resnet
project: hotloop
program: resnet
method: bayes
run_cap: 20
metric:
  name: objective
  goal: minimize
parameters:
  lr:
    distribution: log_uniform_values
    min: 0.01
    max: 1.0
  weight_decay:
    distribution: log_uniform_values
    min: 0.00001
    max: 0.01
command:
  - hotloop
  - ${program}
  - logger=wandb
  - hydra.run.dir=outputs/${envvar:WANDB_SWEEP_ID}/${oc.env:WANDB_RUN_ID}
  - resume=auto
  - ${args_no_hyphens}
