# Only the files in the run's folder.
_target_: hotloop.run.loggers.Logger
