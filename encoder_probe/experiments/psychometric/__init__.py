"""`stage=psychometric`: a VLM's spoken colour thresholds, and for a local model the mirror's and the trace's."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, StrictBool, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds import CELL_VARIABLES
from encoder_probe.imports import deferred
from encoder_probe.models.vlm.reading import UNSCORED
from encoder_probe.settings import Many, Seed, Settings, choice, number, whole
from encoder_probe.stage_settings.vlm import VlmSettings
from encoder_probe.stages.vlm import VLM_VARIABLES, VlmStage, vlm_layout
from encoder_probe.stimuli.protocol import distinct
from encoder_probe.store.schema import Schema, Variable, coordinate, with_interval_ends

if TYPE_CHECKING:
    from encoder_probe.experiments.psychometric import asking, scoring, section
else:
    asking, scoring, section = deferred(__name__, "asking", "scoring", "section")

_MOST_THRESHOLDS = 2000

_CELL = ("chroma", "hue", "direction")


class Design(Settings):
    """What all the models of a study share."""

    task: Annotated[str, choice(("disc", "dots")), "or dots, which hides the disc in noise"] = "disc"
    hues: Annotated[Many[Annotated[float, number(0, 360)]], AfterValidator(distinct)] = (0, 90, 180, 270)
    chromas: Annotated[Many[Annotated[float, number(0, 200)]], AfterValidator(distinct)] = (20,)
    lightness: Annotated[float, number(15, 85)] = 50
    directions: Annotated[int, whole(1, 72), "in a*b*, evenly spaced from +a*"] = 8
    lines: Annotated[StrictBool, "with dots, the protan, deutan and tritan lines too"] = True
    trials: Annotated[int, whole(2, 2000), "for each threshold"] = 60
    seed: Seed = 0


class PsychometricOptions(Design):
    trace: Annotated[StrictBool, "for hf: on dots, also read the side out of inner layers"] = False


class PsychometricSettings(VlmSettings):
    usual_mode = "constrained"
    allows_half = False  # half precision's rounding is as large as the smallest steps

    psychometric: PsychometricOptions = Field(default_factory=PsychometricOptions)

    @model_validator(mode="after")
    def _check(self) -> Self:
        options = self.psychometric
        if self.limit:
            raise ProbeError("limit is for fixed questions. Set psychometric.trials, .directions, .hues or .chromas.")
        if len(options.hues) * len(options.chromas) * options.directions > _MOST_THRESHOLDS:
            raise ProbeError(f"psychometric.hues, .chromas and .directions make over {_MOST_THRESHOLDS} thresholds.")
        if options.trace and options.task != "dots":
            raise ProbeError("psychometric.trace needs psychometric.task=dots: any layer can read a noiseless disc.")
        if options.trace and self.vlm and not any(model.backend == "hf" for model in self.vlm):
            raise ProbeError("psychometric.trace reads a model's layers, so it needs an hf: model.")
        return self

    def shared(self) -> dict[str, Any]:
        return self.psychometric.model_dump(mode="json", exclude={"trace"})

    def selection(self) -> dict[str, Any]:
        return {"psychometric.trace": True} if self.psychometric.trace else {}


def _track_variables(prefix: str, method: str, cell: tuple[str, ...], units: str) -> dict[str, Variable]:
    """Describe what one method finds on one kind of track."""
    by_track = ("model", *cell)
    variables = {
        "reached": Variable(by_track, "whether there is a threshold", is_flag=method == "spoken"),
        "at_limit": Variable(by_track, "whether it is at or below the smallest level", is_flag=method == "spoken"),
        **with_interval_ends("threshold", Variable(by_track, "level at 75% correct", units)),
        "slope": Variable(by_track, "slope of the fitted curve"),
        "lapse": Variable(by_track, "lapse rate of the fitted curve"),
        "level": Variable((*by_track, "trial"), "level of the trial", units),
        "correct": Variable((*by_track, "trial"), "whether the trial was right"),
        "on_left": Variable((*by_track, "trial"), "whether the disc was on the left"),
        "accuracy": Variable(by_track, "accuracy"),
        "shuffled": Variable(by_track, "accuracy with the sides shuffled"),
    }
    return {
        prefix + name: replace(variable, long_name=f"{method}: {variable.long_name}")
        for name, variable in variables.items()
    }


SCHEMA = Schema(
    "psychometric",
    **_track_variables("", "spoken", _CELL, "ΔE00"),
    **_track_variables("line_", "spoken", ("line",), "u′v′"),
    **_track_variables("mirror_", "mirror", _CELL, "ΔE00"),
    **_track_variables("mirror_line_", "mirror", ("line",), "u′v′"),
    **_track_variables("trace_", "linear readout", ("site", *_CELL), "ΔE00"),
    **_track_variables("trace_line_", "linear readout", ("site", "line"), "u′v′"),
    chroma=CELL_VARIABLES["chroma"],
    hue=CELL_VARIABLES["hue"],
    direction=coordinate("direction", "direction of the step, from +a*", "degree", blank=np.nan),
    line=coordinate("line", "confusion line", blank="selected"),
    site=coordinate("site", "place in the model", blank="selected"),
    min_level=Variable(_CELL, "smallest level that can be shown", "ΔE00"),
    max_level=Variable(_CELL, "largest level inside sRGB", "ΔE00"),
    line_min_level=Variable(("line",), "smallest level that can be shown", "u′v′"),
    line_max_level=Variable(("line",), "largest level inside sRGB", "u′v′"),
    asked=Variable(("model",), "spoken trials"),
    invalid=Variable(("model",), "replies that name no side"),
    says_left=Variable(("model",), "share of the other replies that say left"),
    seconds=Variable(("model",), "time taken by the spoken trials", "s"),
    cost=Variable(("model",), "cost of the spoken trials", "currency of the prices"),
    **{name: Variable(("model",), f"replies without a score: {cause}") for name, cause in UNSCORED.items()},
    **VLM_VARIABLES,
)

STAGE = VlmStage(
    "psychometric",
    PsychometricSettings,
    SCHEMA,
    vlm_layout("psychometric", "mirror", "trace", is_adaptive=True),
    asking,
    baselines={"random": asking.guess, "always_a": lambda _: '{"choice": "left"}', "oracle": asking.oracle},
    title="Thresholds of VLMs",
    purpose="how large a colour difference does a VLM need?",
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
    more_warnings=section.precision_warnings,
)
