# Started by srun, with a task for each GPU.
slurm: true
coordinator: null  # HOST:PORT; by default on the job's first node
timeout: 100  # seconds after which a silent peer counts as dead
