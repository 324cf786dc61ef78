"""What the experiments on encoders share."""
