"""The names that an experiment of your own needs. docs/extending.md has an example."""

from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stages.section import Section
from encoder_probe.stages.settings import EncoderSettings
from encoder_probe.store.schema import Schema, Variable

__all__ = ["EncoderSettings", "EncoderStage", "Schema", "Section", "Variable"]
