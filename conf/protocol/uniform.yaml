defaults:
  - balanced
  - _self_

sampling: uniform # all samples uniform over the disc
