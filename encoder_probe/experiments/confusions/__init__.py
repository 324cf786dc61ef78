"""`stage=confusions`: which colours of the whole sRGB cube an encoder puts side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from encoder_probe.errors import ProbeError
from encoder_probe.imports import deferred
from encoder_probe.settings import Settings, whole
from encoder_probe.stage_settings.encoder import EncoderSettings, changed_settings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.store.schema import Schema, Variable

if TYPE_CHECKING:
    from encoder_probe.experiments.confusions import cube, measure, scoring, section
else:
    cube, measure, scoring, section = deferred(__name__, "cube", "measure", "scoring", "section")

_BY_NEIGHBOUR = ("encoder", "color", "rank")
SCHEMA = Schema(
    "confusions",
    neighbour=Variable(_BY_NEIGHBOUR, "number of the neighbouring colour"),
    length=Variable(_BY_NEIGHBOUR, "chord to the neighbour"),
    delta_e=Variable(_BY_NEIGHBOUR, "colour difference from the neighbour", "ΔE00"),
    agreement=Variable(("encoder",), "share of the neighbours that are also among the nearest by ΔE00"),
    chance=Variable((), "agreement of a random encoder"),
    confusion_axis=Variable(("encoder", "channel"), "main CIELAB direction of the steps to the nearest neighbour"),
    srgb=Variable(("color", "channel"), "colour of the lattice, in sRGB"),
    lab=Variable(("color", "channel"), "colour of the lattice", "CIELAB unit"),
)


class ConfusionOptions(Settings):
    steps: Annotated[int, whole(2, 33), "of the lattice, along each sRGB channel"] = 17
    neighbours: Annotated[int, whole(1, 100)] = 8


class ConfusionSettings(EncoderSettings):
    confusions: ConfusionOptions = Field(default_factory=ConfusionOptions)

    def passes(self) -> float:
        return self.confusions.steps**3

    def shared(self) -> dict[str, Any]:
        return self.confusions.to_json() | self.protocol.in_effect().to_json()

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        options = {f"confusions.{key}": shared[key] for key in ConfusionOptions.model_fields}
        return options | changed_settings(SceneSettings.parse(shared))

    def check(self) -> None:
        super().check()
        if self.protocol.pictures > 1:
            raise ProbeError("stage=confusions compares all colours with each other, so it takes one picture. Name it.")
        colors = self.confusions.steps**3
        if self.confusions.neighbours >= colors:
            raise ProbeError(f"confusions.neighbours must be below {colors}, the number of colours on the lattice.")


STAGE = EncoderStage(
    "confusions",
    ConfusionSettings,
    SCHEMA,
    title="Confusions",
    purpose="which distant colours does it put side by side?",
    measure=measure.measure,
    stimuli=cube.stimulus_arrays,
    cube=cube.build_cube,
    scores=scoring.scores,
    section=section.section,
)
