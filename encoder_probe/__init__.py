"""Measures how vision models see colour. docs/guides/python.md lists the public names."""

from encoder_probe.api import embed, probe
from encoder_probe.errors import ProbeError

__all__ = ["ProbeError", "embed", "probe"]
