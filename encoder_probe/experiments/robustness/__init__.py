"""`stage=robustness`: the threshold stage in several scenes, lightnesses, seeds and readouts.

Each scene, lightness and seed is a threshold study of its own, in OUT/robustness/.
"""

import math
from dataclasses import replace
from itertools import product
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field, StrictBool

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import thresholds
from encoder_probe.experiments.robustness.stage import RobustnessStage
from encoder_probe.experiments.thresholds import CELL, CELL_VARIABLES, ThresholdSettings
from encoder_probe.imports import deferred
from encoder_probe.model_spec import READOUTS, ModelSpec
from encoder_probe.settings import Many, Seed, Settings, choice, number
from encoder_probe.stages.job import Job
from encoder_probe.stimuli.protocol import SCENE_HASHES, SCENES, Protocol, SceneName
from encoder_probe.store.schema import PROVENANCE, Schema, Variable, coordinate
from encoder_probe.store.study import Store
from encoder_probe.wording import count

if TYPE_CHECKING:
    from encoder_probe.experiments.robustness import scoring, section
else:
    scoring, section = deferred(__name__, "scoring", "section")

MAX_VARIANTS = 256
# Each variant has its own. The pictures belong to the variants that show them, so that those can be added later.
_VARIED = {"scene", *SCENE_HASHES, "lightness", "seed", "image"}
_GRID = ("protocol.hues", "protocol.chromas", "protocol.lightness")

# The provenance that may differ between a row's variants, and what stands where one was not measured.
BY_VARIANT = {
    **dict.fromkeys(("solver", "precision", "precision_setting", "device", "fingerprint"), ""),
    **dict.fromkeys(("precision_error", "solver_error", "solver_error_limit", "flagged_cells"), np.nan),
}
_ENTRY = ("encoder", "variant")
SCHEMA = Schema(
    "robustness",
    iou=replace(thresholds.SCHEMA.stage_variables["iou"], dims=(*_ENTRY, *CELL)),
    miou=Variable(_ENTRY, "mean IoU"),
    variant=coordinate("variant", "name of the variant", blank="selected", chunk=64),
    scene=coordinate("variant", "scene"),
    lightness=coordinate("variant", "L* of the references"),
    seed=coordinate("variant", "seed of the samples and the scene"),
    readout=coordinate("variant", "how the embedding is read out"),
    **{name: CELL_VARIABLES[name] for name in CELL},
    **{name: replace(CELL_VARIABLES[name], dims=("variant", *CELL)) for name in ("chance", "ceiling")},
    **{name: Variable(_ENTRY, PROVENANCE[name].long_name) for name in BY_VARIANT},
)


def folder_name(scene: str, lightness: float, seed: int) -> str:
    """Name a variant's study. `lightness` is NaN for references of the user's own."""
    level = "" if math.isnan(lightness) else f"-L{float(lightness)!r}".removesuffix(".0")
    return f"{scene.replace(':', '-')}{level}-seed{seed}"


class RobustnessOptions(Settings):
    scenes: Annotated[Many[SceneName] | None, "null is all that need no picture, and image if you give one"] = None
    lightnesses: Annotated[Many[Annotated[float, number(0, 100)]] | None, "null is protocol.lightness"] = None
    seeds: Annotated[Many[Seed] | None, "null is protocol.seed"] = None
    readouts: Annotated[Many[Annotated[str, choice(READOUTS)]] | None, "null is readout"] = None
    untrained: Annotated[StrictBool, "add each encoder's untrained control"] = True


class RobustnessSettings(ThresholdSettings):
    unused_settings = ("protocol.scene",)

    robustness: RobustnessOptions = Field(default_factory=RobustnessOptions)

    def why_no_effect(self, key: str) -> str:
        """Take the scenes' settings as used, since a later run may add the scenes that use them."""
        lists = {"protocol.lightness": "lightnesses", "protocol.seed": "seeds", "readout": "readouts"}
        if key in lists:
            listed = getattr(self.robustness, lists[key])
            if listed and attrgetter(key)(self) not in listed:
                return f"{key} cannot go with robustness.{lists[key]}. Add its value to that list."
        return super().why_no_effect(key) if key in _GRID else ""

    def shared(self) -> dict[str, Any]:
        protocol = self.protocol.with_scene("disc").in_effect()
        return {key: value for key, value in protocol.to_json().items() if key not in _VARIED}

    def named(self) -> tuple[ModelSpec, ...]:
        """List the rows, which have no readout: that belongs to the variant here."""
        models = [replace(model, readout="") for model in super().named()]
        trained = (model for model in models if not model.is_baseline and model.untrained_seed is None)
        controls = [model.control() for model in trained if not model.pattern]  # a pattern has brought its own
        by_label: dict[str, ModelSpec] = {}
        for model in (*models, *controls):
            if self.robustness.untrained or not model.is_optional:
                by_label.setdefault(model.label, model)
        return tuple(by_label.values())

    def readouts(self, model: ModelSpec | None = None) -> list[str]:
        """List the readouts of the robustness settings, or else those that `models` gives this architecture."""
        readouts = list(self.robustness.readouts or ())
        if model and not readouts:
            readouts = [other.readout or "default" for other in self.as_given() if other.source == model.source]
        return list(dict.fromkeys(readouts or [self.readout]))

    def protocols(self) -> list[Protocol]:
        """List one for each scene, lightness and seed."""
        scenes = self.robustness.scenes or [name for name in SCENES if name != "image" or self.protocol.image]
        lightnesses = self.robustness.lightnesses or [self.protocol.lightness]
        seeds = self.robustness.seeds or [self.protocol.seed]
        protocols = []
        for scene, lightness, seed in product(scenes, lightnesses, seeds):
            protocol = self.protocol.with_scene(scene).model_copy(update={"lightness": lightness, "seed": seed})
            protocols.append(protocol.in_effect())
        return list(dict.fromkeys(protocols))

    def _variant_count(self) -> int:
        return len(self.protocols()) * len(self.readouts())

    def passes(self) -> float:
        return self._variant_count() * super().passes()

    def work(self) -> str:
        return f"{count(self._variant_count(), 'variant')} of {super().work()}"

    def check(self) -> None:
        scenes = {protocol.scene for protocol in self.protocols()}
        if ("image" in scenes) != bool(self.protocol.image):
            raise ProbeError("protocol.image, and image among robustness.scenes, each need the other.")
        if self.protocol.references and self.robustness.lightnesses:
            raise ProbeError("robustness.lightnesses cannot go with protocol.references, which have their own.")
        if (variants := self._variant_count()) > MAX_VARIANTS:
            raise ProbeError(f"The robustness lists make {variants} variants; the limit is {MAX_VARIANTS}.")

    def jobs(self, store: Store, model: ModelSpec) -> list[Job]:
        """Make a job of stage=thresholds for each variant of a row."""
        inherited = {key: getattr(self, key) for key in ThresholdSettings.model_fields}
        common = ThresholdSettings.model_construct(**inherited)
        readouts = ["default"] if model.is_baseline else self.readouts(model)
        jobs = []
        for protocol in self.protocols():
            lightness = math.nan if protocol.references else protocol.lightness
            variant = store.variant(folder_name(protocol.scene, lightness, protocol.seed))
            settings = common.model_copy(update={"stage": "thresholds", "out": variant.out, "protocol": protocol})
            jobs += [Job(variant, settings, model.with_readout(readout)) for readout in readouts]
        return jobs


STAGE = RobustnessStage(
    "robustness",
    RobustnessSettings,
    SCHEMA,
    title="Robustness",
    purpose="do the scores of stage=thresholds survive a change of scene?",
    measure=thresholds.STAGE.measure,
    stimuli=thresholds.STAGE.stimuli,  # at the default lightness and seed; each variant has a hash of its own too
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
)
