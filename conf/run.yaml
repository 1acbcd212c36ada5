# What every recipe shares.
defaults:
  - _self_
  - loop: scan
  - logger: console
  - search: null
  - launcher: null

seed: 0  # for everything random
steps: ???  # in the run, at most
every: ???  # steps in a chunk: validation, logging and stopping happen between chunks
compilation_cache: true  # keep compiled programs in the user's cache folder
utilization: false  # log how busy the device is
trace: false  # save a profile of the first chunks, for XProf or Perfetto

hydra:
  run:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  job_logging:
    formatters:
      simple:
        format: "%(message)s"
    handlers:
      console:
        stream: ext://sys.stderr
    root:
      level: WARNING
    loggers:
      hotloop:
        level: INFO
