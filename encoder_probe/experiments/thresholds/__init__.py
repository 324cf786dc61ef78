"""The threshold stage: sampling, solvers, IoU and the cube."""
