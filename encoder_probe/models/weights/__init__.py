"""A model's weights: finding their files, reading them, and matching them to the model."""
