# What the scores of Ehab et al. show that they sampled: see docs/audit.md.
sampling: uniform
formula: cie94
