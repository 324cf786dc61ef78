"""ColorBench's twelve families (Edward Benson, github.com/eob/colorbench), rebuilt from its protocol."""

from encoder_probe.vlm.colorbench.grading import Grade, grade

__all__ = ["Grade", "grade"]
