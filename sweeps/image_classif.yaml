# Tunes the image classifier on its validation loss.
name: image_classif
project: hotloop
program: image_classif
method: bayes
run_cap: 32
metric:
  name: objective
  goal: minimize
parameters:
  lr:
    distribution: log_uniform_values
    min: 0.0001
    max: 0.1
  weight_decay:
    distribution: log_uniform_values
    min: 0.0001
    max: 1.0
  model.dropout:
    values: [0.0, 0.1, 0.3]
command:
  - hotloop
  - ${program}
  - logger=wandb
  - hydra.run.dir=outputs/${envvar:WANDB_SWEEP_ID}/${oc.env:WANDB_RUN_ID}
  - resume=auto
  - ${args_no_hyphens}
