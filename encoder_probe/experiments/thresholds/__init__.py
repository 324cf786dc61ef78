"""`stage=thresholds`: how well an encoder's nearest colours match a colour-difference formula's region."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field

from encoder_probe.console import notice
from encoder_probe.imports import deferred
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import CENTRED, PLAIN
from encoder_probe.settings import choice
from encoder_probe.stage_settings.encoder import EncoderSettings, changed_settings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.schema import Schema, Variable, coordinate

if TYPE_CHECKING:
    from encoder_probe.experiments.thresholds import cube, measure, scoring, section
else:
    cube, measure, scoring, section = deferred(__name__, "cube", "measure", "scoring", "section")

_SMALL_RUN = 1e12  # multiply-adds, which take a laptop some seconds
_ADAPTIVE_PASSES = 30  # for a cell; real models have taken 14 to 43

CELL = ("chroma", "hue", "reference")
CELL_VARIABLES = {
    "chroma": coordinate("chroma", "CIELAB chroma of the reference", blank=np.nan),
    "hue": coordinate("hue", "CIELAB hue of the reference", "degree", blank=np.nan),
    "reference": coordinate("reference", "name of the reference", blank="selected"),
    "chance": Variable(CELL, "IoU of a constant encoder"),
    "ceiling": Variable(CELL, "IoU of the formula itself, on the colours shown"),
    "reference_in_gamut": Variable(CELL, "whether the reference is inside sRGB", is_flag=True),
}
_ELLIPSE = {
    "angle": ("long axis, from +a*", "degree"),
    "ratio": ("long axis over the short one", "1"),
    "size": ("geometric mean of the semi-axes", "CIELAB unit"),
    "fit": ("R² of the fit", "1"),
    "lightness": ("reach along L* over the size", "1"),
}
_BY_CELL = ("encoder", *CELL)


def _ellipse_variables(prefix: str, dims: tuple[str, ...], owner: str) -> dict[str, Variable]:
    return {
        f"{prefix}_{name}": Variable(dims, f"{owner}'s ellipse: {description}", units)
        for name, (description, units) in _ELLIPSE.items()
    }


SCHEMA = Schema(
    "thresholds",
    distance=Variable((*_BY_CELL, "sample"), "distance between the embeddings of the sample and the reference"),
    measured=Variable((*_BY_CELL, "sample"), "whether the distance is measured, and not interpolated", is_flag=True),
    iou=Variable(_BY_CELL, "IoU of the nearest samples with the formula's region"),
    miou=Variable(("encoder",), "mean IoU"),
    miou_in_gamut=Variable(("encoder",), "mean IoU of the cells whose reference is inside sRGB"),
    forward_passes=Variable(_BY_CELL, "distinct colours embedded"),
    centred=Variable(_BY_CELL, "whether the distances are from centred half precision", is_flag=True),
    chord_error=Variable(_BY_CELL, "relative error of the chords in half precision"),
    lab=Variable((*CELL, "sample", "channel"), "sample as it was drawn", "CIELAB unit"),
    srgb=Variable((*CELL, "sample", "channel"), "sample as it was shown, in sRGB"),
    reference_lab=Variable((*CELL, "channel"), "reference as it was drawn", "CIELAB unit"),
    reference_srgb=Variable((*CELL, "channel"), "reference as it was shown, in sRGB"),
    inside=Variable((*CELL, "sample"), "whether the sample is in the formula's region", is_flag=True),
    delta_e=Variable((*CELL, "sample"), "the formula's difference from the reference", "ΔE"),
    clipped_fraction=Variable(CELL, "share of the samples that were clipped to sRGB"),
    picture=Variable(CELL, "number of the background picture"),
    **CELL_VARIABLES,
    **_ellipse_variables("ellipse", _BY_CELL, "encoder"),
    **_ellipse_variables("human", CELL, "formula"),
)


def choose_solver(setting: str, multiply_adds: float, *, on_gpu: bool) -> str:
    """Choose the solver for a continuous network. `multiply_adds` is the cost of the whole run with the exact one."""
    if setting != "auto":
        return setting
    return "exact" if on_gpu or multiply_adds < _SMALL_RUN else "adaptive"


def choose_precision(setting: str, solver: str, *, on_gpu: bool) -> str:
    """Choose the precision. Only the exact solver makes enough passes for centred half precision to pay off."""
    precision = "fp16" if setting == "auto" and on_gpu else setting
    if precision in PLAIN:
        return precision
    if precision in CENTRED and solver == "exact":
        return precision
    return "fp32"


class ThresholdSettings(EncoderSettings):
    solver: Annotated[str, choice(("auto", "adaptive", "exact")), "or adaptive, exact"] = "auto"
    protocol: Protocol = Field(default_factory=Protocol)

    def shared(self) -> dict[str, Any]:
        return self.protocol.in_effect().to_json()

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        protocol = Protocol.parse(shared)
        return {"protocol": protocol.sampling} | changed_settings(protocol)

    def passes(self) -> float:
        per_cell = self.protocol.samples + 1
        if self.solver == "adaptive":
            per_cell = min(per_cell, _ADAPTIVE_PASSES)
        return self.protocol.cells * per_cell

    def work(self) -> str:
        passes = self.protocol.cells * (self.protocol.samples + 1)
        adaptive = "" if self.solver == "exact" else ", or under a tenth of that with the adaptive solver"
        return f"{passes:,} forward passes each{adaptive}"

    def per_row(self) -> dict[str, Any]:
        return {"solver": self.solver}

    def resolved(self, model: ModelSpec, multiply_adds: float, jump: str, *, on_gpu: bool) -> Self:
        work = multiply_adds * self.protocol.cells * self.protocol.samples
        solver = choose_solver("exact" if model.is_baseline else self.solver, work, on_gpu=on_gpu)
        if self.precision in PLAIN:
            jump = f"{self.precision} rounds it"
        if jump and self.solver == "auto" and solver == "adaptive":
            notice(f"Every colour is measured, since the embedding of {model.label} can jump with the colour: {jump}.")
            solver = "exact"
        precision = choose_precision(self.precision, solver, on_gpu=on_gpu)
        return self.model_copy(update={"solver": solver, "precision": precision})

    def check(self) -> None:
        super().check()
        build_stimuli(self.protocol)  # refuses a cell with no sample inside


STAGE = EncoderStage(
    "thresholds",
    ThresholdSettings,
    SCHEMA,
    title="Colour thresholds",
    purpose="do an encoder's nearest colours match the CIEDE2000 region?",
    measure=measure.measure,
    stimuli=cube.stimulus_arrays,
    cube=cube.build_cube,
    scores=scoring.scores,
    section=section.section,
)
