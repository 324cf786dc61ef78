"""The threshold protocol over several stimuli and readouts, to see which conclusions survive."""
