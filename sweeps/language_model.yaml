# Tunes the language model on its validation loss.
name: language_model
project: hotloop
program: language_model
method: bayes
run_cap: 32
metric:
  name: objective
  goal: minimize
parameters:
  lr:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.03
  weight_decay:
    distribution: log_uniform_values
    min: 0.001
    max: 1.0
  dropout:
    values: [0.0, 0.1, 0.2]
command:
  - hotloop
  - ${program}
  - logger=wandb
  - hydra.run.dir=outputs/${envvar:WANDB_SWEEP_ID}/${oc.env:WANDB_RUN_ID}
  - resume=auto
  - ${args_no_hyphens}
