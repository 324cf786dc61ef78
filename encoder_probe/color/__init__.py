"""Colour maths in float64 numpy. The last axis of every array holds the three channels."""
