"""Public names for the VLM experiments. The code is in `experiments`."""
