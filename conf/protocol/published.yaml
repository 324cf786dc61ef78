# What the scores of Ehab et al. show that they sampled: see docs/experiments/audit.md.
sampling: uniform
formula: cie94
