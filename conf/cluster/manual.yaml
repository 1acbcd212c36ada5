# Start the same command on each machine, with its own cluster.process.
slurm: false  # whether SLURM's variables describe the job
coordinator: ???  # HOST:PORT, where process 0 listens
processes: ???  # in all
process: ???  # from 0
timeout: 100  # seconds after which a silent peer counts as dead
