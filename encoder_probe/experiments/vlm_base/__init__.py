"""What the experiments on VLMs share."""
