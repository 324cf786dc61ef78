"""Asks and grades ColorBench's questions."""
