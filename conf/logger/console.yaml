_target_: hotloop.run.loggers.Console
