sampling: uniform # all samples uniform over the disc
