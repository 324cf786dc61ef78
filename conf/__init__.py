"""Hydra configs and the roster."""
