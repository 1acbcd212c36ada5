# @package _global_
utilization: true
logger:
  _target_: hotloop.run.wandb_logger.Wandb
  project: null  # $WANDB_PROJECT, or hotloop
  entity: null  # your default
  name: null  # the loop, then the settings given
  group: null  # the recipe, then the settings given but for loop and seed
  tags: []  # as in [baseline,small]
  mode: auto  # online if there is an API key; or offline
  timeout: 30  # seconds to wait for the server, at the start and at the end
  system_stats: false  # W&B's own sampling of the machine
