"""The settings of `stage=robustness`."""

import math
from dataclasses import replace
from itertools import product
from operator import attrgetter
from typing import Annotated, Any

from pydantic import Field, StrictBool

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.config import ThresholdSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import READOUTS
from encoder_probe.settings import Many, Seed, Settings, choice, number
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.stimuli.scene_settings import SCENES

MAX_VARIANTS = 256
# Each variant has its own. The pictures belong to the variants that show them, so that those can be added later.
_VARIED = {"scene", "lightness", "seed", "image"}
_GRID = ("protocol.hues", "protocol.chromas", "protocol.lightness")


def folder_name(scene: str, lightness: float, seed: int) -> str:
    """Name a variant's study. `lightness` is NaN for references of the user's own."""
    level = "" if math.isnan(lightness) else f"-L{float(lightness)!r}".removesuffix(".0")
    return f"{scene}{level}-seed{seed}"


class RobustnessOptions(Settings):
    scenes: Annotated[
        Many[Annotated[str, choice(SCENES)]] | None, "null is all that need no picture, and image if you give one"
    ] = None
    lightnesses: Annotated[Many[Annotated[float, number(0, 100)]] | None, "null is protocol.lightness"] = None
    seeds: Annotated[Many[Seed] | None, "null is protocol.seed"] = None
    readouts: Annotated[Many[Annotated[str, choice(READOUTS)]] | None, "null is readout"] = None
    untrained: Annotated[StrictBool, "add each encoder's untrained twin"] = True


class RobustnessSettings(ThresholdSettings):
    experiment = "encoder_probe.experiments.robustness.experiment:RobustnessExperiment"
    passed_over = ("protocol.scene",)

    robustness: RobustnessOptions = Field(default_factory=RobustnessOptions)

    def why_no_effect(self, key: str) -> str:
        """Take the scenes' settings as used, since a later run may add the scenes that use them."""
        lists = {"protocol.lightness": "lightnesses", "protocol.seed": "seeds", "readout": "readouts"}
        if key in lists and (listed := getattr(self.robustness, lists[key])) and attrgetter(key)(self) not in listed:
            return f"{key} cannot go with robustness.{lists[key]}. Add its value to that list."
        return super().why_no_effect(key) if key in _GRID else ""

    def shared(self) -> dict[str, Any]:
        protocol = self.protocol.model_copy(update={"scene": "disc"}).in_effect()
        return {key: value for key, value in protocol.to_json().items() if key not in _VARIED}

    def named(self, key: str = "encoder") -> tuple[ModelSpec, ...]:
        """The readout belongs to the variant here, and not to the row."""
        models = [replace(model, readout="") for model in super().named(key)]
        trained = (model for model in models if not model.is_baseline and model.untrained_seed is None)
        twins = [model.control() for model in trained if not model.pattern]  # a pattern has brought its own
        found: dict[str, ModelSpec] = {}
        for model in (*models, *twins):
            if self.robustness.untrained or not model.is_optional:
                found.setdefault(model.label, model)
        return tuple(found.values())

    def readouts(self, model: ModelSpec | None = None) -> list[str]:
        """Unless the robustness lists say otherwise, a model has those that `models` gives its architecture."""
        own = [each.readout or "default" for each in self.as_given() if model and each.source == model.source]
        return list(dict.fromkeys(self.robustness.readouts or own or [self.readout]))

    def protocols(self) -> list[Protocol]:
        options, protocol = self.robustness, self.protocol
        scenes = options.scenes or [name for name in SCENES if name != "image" or protocol.image]
        choices = product(scenes, options.lightnesses or [protocol.lightness], options.seeds or [protocol.seed])
        updates = (dict(zip(("scene", "lightness", "seed"), each, strict=True)) for each in choices)
        return list(dict.fromkeys(protocol.model_copy(update=update).in_effect() for update in updates))

    def check(self) -> None:
        scenes = {protocol.scene for protocol in self.protocols()}
        if ("image" in scenes) != bool(self.protocol.image):
            raise ProbeError("protocol.image, and image among robustness.scenes, each need the other.")
        if self.protocol.references and self.robustness.lightnesses:
            raise ProbeError("robustness.lightnesses cannot go with protocol.references, which have their own.")
        if (count := len(self.protocols()) * len(self.readouts())) > MAX_VARIANTS:
            raise ProbeError(f"The robustness lists make {count} variants; the limit is {MAX_VARIANTS}.")
