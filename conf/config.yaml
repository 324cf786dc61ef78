defaults:
  - protocol: balanced
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

stage: thresholds # or status, fetch, collect, report
out: outputs/study # the study's folder; the same command again resumes

encoder: null # BACKEND:NAME or a list; `roster` and `baselines` stand for those groups
solver: adaptive # or exact
redo: false # measure the named encoders again, though `out` has them

device: auto # or cpu, cuda
precision: auto # or fp32, fp16, bf16
batch_size: auto
input_size: auto # patch side, for python: and diffusers: encoders
trust_remote_code: false

checkpoint_seconds: 20
array_task: null # run only this task of the sweep, as numbered by --plan

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    dir: ${out}/logs
    subdir: ""
