"""ColorBench's grading rules, for replies that you collected yourself."""

from encoder_probe.experiments.colorbench.grading import Grade, grade

__all__ = ["Grade", "grade"]
