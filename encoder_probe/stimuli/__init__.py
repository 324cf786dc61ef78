"""What models are shown: colours, the scenes that turn them into images, and question sets. Knows no model."""
