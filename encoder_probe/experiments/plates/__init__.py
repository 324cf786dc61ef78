"""Asks what the colour vision plates show, and judges the replies."""
