"""Runs any experiment over a list of models: on this machine, or as a SLURM array."""
