# Every setting and its default comes from the stages' settings classes. --help lists them.
defaults:
  - setting_defaults
  - protocol: balanced
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  sweep:
    dir: ${oc.select:out,outputs/study}/logs
