"""`stage=layers`: the threshold score at an encoder's inner layers."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from encoder_probe.experiments import thresholds
from encoder_probe.experiments.thresholds import CELL, CELL_VARIABLES, ThresholdSettings
from encoder_probe.imports import deferred
from encoder_probe.settings import Many, Settings, whole
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store.schema import Schema, Variable, coordinate

if TYPE_CHECKING:
    from encoder_probe.experiments.layers import cube, measure, scoring, section
else:
    cube, measure, scoring, section = deferred(__name__, "cube", "measure", "scoring", "section")

MAX_LAYERS = 255

_BY_LAYER = ("encoder", "layer")
SCHEMA = Schema(
    "layers",
    depth=Variable(_BY_LAYER, "share of the model's modules that have run"),
    layer=coordinate("layer", "number of the layer", chunk=256),
    layer_name=Variable(_BY_LAYER, "name of the layer"),
    layers=coordinate("encoder", "setting that chose the layers"),
    iou=replace(thresholds.SCHEMA.stage_variables["iou"], dims=(*_BY_LAYER, *CELL)),
    miou=replace(thresholds.SCHEMA.stage_variables["miou"], dims=_BY_LAYER),
    miou_in_gamut=replace(thresholds.SCHEMA.stage_variables["miou_in_gamut"], dims=_BY_LAYER),
    **CELL_VARIABLES,
)


class LayerOptions(Settings):
    names: Annotated[
        Annotated[Many[str], Field(max_length=MAX_LAYERS)] | None, "a list; null is evenly spaced blocks"
    ] = None
    count: Annotated[int, whole(1, MAX_LAYERS), "of those blocks"] = 6


class LayerSettings(ThresholdSettings):
    layers: LayerOptions = Field(default_factory=LayerOptions)

    def why_no_effect(self, key: str) -> str:
        if key == "layers.count" and self.layers.names:
            return "layers.count cannot go with layers.names, which give the layers."
        return super().why_no_effect(key)

    def per_row(self) -> dict[str, Any]:
        names = sorted(set(self.layers.names or ()))
        layers = " ".join(names) or f"{self.layers.count} blocks"
        return super().per_row() | {"layers": layers}

    @classmethod
    def row_as_overrides(cls, per_row: dict[str, Any]) -> dict[str, Any]:
        overrides = {"solver": per_row["solver"]}
        if blocks := re.fullmatch(r"(\d+) blocks", per_row["layers"]):
            overrides["layers.count"] = blocks[1]
        else:
            overrides["layers.names"] = per_row["layers"].split()
        return overrides


STAGE = EncoderStage(
    "layers",
    LayerSettings,
    SCHEMA,
    title="Layers",
    purpose="at what depth is the match best?",
    measure=measure.measure,
    stimuli=thresholds.STAGE.stimuli,
    cube=cube.build_cube,
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
)
