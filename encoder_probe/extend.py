"""The names that an experiment of your own needs. docs/guides/extending.md has an example."""

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import from_polar, in_gamut, lab_to_srgb, srgb_to_lab, to_polar
from encoder_probe.scores.score import Score
from encoder_probe.sections.section import Section
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store.schema import Schema, Variable

__all__ = [
    "EncoderSettings",
    "EncoderStage",
    "Schema",
    "Score",
    "Section",
    "Variable",
    "ciede2000",
    "from_polar",
    "in_gamut",
    "lab_to_srgb",
    "srgb_to_lab",
    "to_polar",
]
