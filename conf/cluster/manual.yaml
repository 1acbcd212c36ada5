# Start the same command on each machine, with its own cluster.process.
slurm: false
coordinator: ???  # HOST:PORT, where process 0 listens
processes: ???
process: ???  # from 0
timeout: 100  # seconds after which a silent peer counts as dead
