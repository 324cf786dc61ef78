"""Runs any stage over a list of models: on this machine, or as a SLURM array."""
