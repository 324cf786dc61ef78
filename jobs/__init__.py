"""Whole studies and benchmarks. Run one from the repository root: `python -m jobs.NAME --help`."""
