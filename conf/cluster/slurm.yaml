# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    name: encoder_probe
    submitit_folder: ${hydra.sweep.dir}
    partition: null
    account: null
    gres: gpu:a100:1
    cpus_per_task: 2
    mem_gb: 15
    timeout_min: 240
    array_parallelism: 16
    stderr_to_stdout: true
    max_num_timeout: 20 # submitit's default, 0, never requeues
    additional_parameters:
      requeue: true
