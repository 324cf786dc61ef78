"""`stage=words`: from colours to words and back, through an encoder's text tower."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.naming import WORDS_VARIABLES, NamingOptions, as_overrides
from encoder_probe.imports import deferred
from encoder_probe.stage_settings.encoder import EncoderSettings, changed_settings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import hashed_layers
from encoder_probe.store.schema import Schema, Variable, coordinate

if TYPE_CHECKING:
    from encoder_probe.experiments.words import measure, scoring, section
else:
    measure, scoring, section = deferred(__name__, "measure", "scoring", "section")

TEMPLATES = ("{}", "the color {}", "something {}", "a photo of a {} surface")
WITH_TEXT = ("hf", "open_clip", "module", "python", "baseline")


class WordsSettings(EncoderSettings):
    needed_part = "text"
    unused_settings = ("readout", "metric")

    naming: NamingOptions = Field(default_factory=NamingOptions)

    def shared(self) -> dict[str, Any]:
        return self.naming.shared() | self.protocol.in_effect().to_json()

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        return as_overrides(shared) | changed_settings(SceneSettings.parse(shared))

    def passes(self) -> float:
        return len(self.naming.named_colors().srgb)

    def work(self) -> str:
        colors = self.naming.named_colors()
        prompts = len({*colors.terms, *colors.names}) * len(self.naming.templates or TEMPLATES)
        return f"{len(colors.srgb):,} images and {prompts:,} prompts each"

    def check(self) -> None:
        super().check()
        colors = self.naming.named_colors()
        for model in self.as_given():
            if model.backend not in WITH_TEXT:
                raise ProbeError(f"{model.source} has no text tower. Name a model like CLIP, as hf: or open_clip:.")
            if model.readout or model.metric:
                raise ProbeError("stage=words compares a model's own two embeddings. Leave out readout and metric.")
            if model.is_baseline and not colors.has_prototypes:
                raise ProbeError(f"{model.source} needs a colour for each term. Give naming.colors with those names.")


def _stimulus_arrays(shared: Mapping[str, Any]) -> list[Any]:
    """List what decides the images, besides the user's table, whose hash is among the settings."""
    from encoder_probe.stimuli.color_surveys import xkcd

    layers = hashed_layers(SceneSettings.parse(shared))
    survey_colors = () if shared["colors"] else xkcd().srgb
    return [*layers, survey_colors]


_BY_NAME = ("encoder", "template", "name")
SCHEMA = Schema(
    "words",
    **WORDS_VARIABLES,
    accuracy=Variable(("encoder", "template"), "share of the colours given people's term, balanced over the terms"),
    name_error=Variable(_BY_NAME, "difference between the model's best colour for the name and people's", "ΔE00"),
    best_lab=Variable((*_BY_NAME, "channel"), "that best colour", "CIELAB unit"),
    name_chance=Variable(("name",), "mean difference between people's colour and all the colours", "ΔE00"),
    name_lab=Variable(("name", "channel"), "people's colour for the name", "CIELAB unit"),
    name=coordinate("name", "name of a colour", blank="selected"),
)

STAGE = EncoderStage(
    "words",
    WordsSettings,
    SCHEMA,
    title="Colour words",
    purpose="what does a text tower call a colour, and which colour does it give a name?",
    measure=measure.measure,
    stimuli=_stimulus_arrays,
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
    across=section.beside_vlms,
)
