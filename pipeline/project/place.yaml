
# Where the work runs. Changing this reruns nothing.
place:
  device: auto
  workers: 0 # dask workers to start (0 starts none); with a queue, the number of batch jobs
  scheduler: null # the address of a running dask scheduler
  queue: null # slurm, pbs, sge, lsf, htcondor, moab or oar
