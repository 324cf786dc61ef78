"""Loading and running models: encoders, which embed images, and VLMs, which answer questions."""
