"""The colour card's battery: which stages it has, with which settings, for which models.

Shipped scores are of these very stimuli. After any change, raise VERSION and run jobs.ship_scores again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import compare, discrimination, human, roundtrip, thresholds, words
from encoder_probe.model_spec import IMAGE_BASELINES, ROUND_TRIP_BASELINES, ModelSpec
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store.records import recorded_labels

NAME = "card"
VERSION = 1
FILE = "card.md"  # in `out`
PURPOSE = "a short, fixed run of every stage that fits the model, beside the shipped scores"
_AUTOENCODER_SIZE = 128
_DINOV2_SIZE = 224  # as its authors evaluate it; timm's 518 px would take six times as long
_FOR_EVERY_STAGE = {"out", "redo", "report", "gate", "gate_margin", "checkpoint_seconds", "array_task"}
_FOR_EVERY_STAGE |= {"device", "batch_size", "trust_remote_code", "series"}


@dataclass(frozen=True)
class Part:
    stage: EncoderStage[Any]
    settings: dict[str, Any]
    scored_from: tuple[str, ...]  # the variables along `encoder` that the stage's scores read

    def shared(self) -> dict[str, Any]:
        return self.stage.settings.parse(self.settings).shared()

    def is_in(self, out: Path) -> bool:
        """Tell whether a study has a cube of this stage with these settings."""
        store = self.stage.store(out)
        return store.cube.exists() and store.settings() == self.shared()

    def fits(self, model: ModelSpec) -> bool:
        """Tell by its name. Whether it really has a text tower shows when it is loaded."""
        is_as_published = not (model.readout or model.metric)
        if self.stage is roundtrip.STAGE:
            return model.source in ROUND_TRIP_BASELINES or (model.backend == "diffusers" and is_as_published)
        if model.source in IMAGE_BASELINES:
            return False
        if self.stage is words.STAGE:
            return model.backend in words.WITH_TEXT and is_as_published
        return True


def _with_ends(*names: str) -> tuple[str, ...]:
    return tuple(name + end for name in names for end in ("", "_low", "_high"))


# Those that need a text tower or a decoder come first, so that one load serves all.
PARTS = (
    Part(
        words.STAGE,
        {"protocol": {"scene": "disc"}, "naming": {"templates": ["the color {}"]}},
        ("similarity", "name_error"),
    ),
    Part(roundtrip.STAGE, {"protocol": {"scene": "disc"}, "roundtrip": {"steps": 4, "trips": 1}}, ("delta_e",)),
    Part(
        thresholds.STAGE,
        {"solver": "exact", "protocol": {"scene": "disc", "hues": range(0, 360, 30), "chromas": [20], "samples": 50}},
        ("iou",),
    ),
    Part(
        human.STAGE,
        {"protocol": {"scene": "disc"}, "human": {"datasets": ["combvd_tenth"]}},
        ("length", *_with_ends("stress", "spearman")),
    ),
    Part(
        discrimination.STAGE,
        {"discrimination": {"variations": ["place"], "directions": 4, "views": 7}},
        (*_with_ends("overall_threshold"), "overall_accuracy", "overall_accuracy_without"),
    ),
    Part(compare.STAGE, {"protocol": {"seed": 1}}, ("grey_length", "between_length")),
)


def _at_card_size(model: ModelSpec) -> ModelSpec:
    """Give a size to the models that take any, unless the user has."""
    if model.input_size:
        return model
    if model.backend == "diffusers" or model.source in ROUND_TRIP_BASELINES:
        return replace(model, input_size=_AUTOENCODER_SIZE)
    if re.match("timm:.*_dinov2", model.source):
        return replace(model, input_size=_DINOV2_SIZE)
    return model


class CardSettings(EncoderSettings):
    unused_settings = ("protocol.", "precision")

    def _rows_of(self, part: Part, models: Sequence[ModelSpec]) -> list[ModelSpec]:
        """Choose the models that fit. In a stage that few models have, a row may have to do without its control."""
        rows = [model for model in models if part.fits(model)]
        if not part.stage.settings.needed_part:
            return rows
        labels = {row.label for row in rows} | set(recorded_labels(part.stage.store(self.out)))
        return [row if row.compared_with in labels else replace(row, compared_with="") for row in rows]

    def stages(self) -> list[EncoderSettings]:
        """Give the settings of each stage that has a row."""
        models = [_at_card_size(model) for model in self.named()]
        if not models:
            raise ProbeError("Name the model for the card: +sweep=card encoder=timm:resnet18.a1_in1k.")
        for model in models:
            if not any(part.fits(model) for part in PARTS):
                raise ProbeError(f"The card has no stage for {model.source}.")
        common = self.model_dump(include=_FOR_EVERY_STAGE) | {"precision": "fp32"}
        stages = []
        for part in PARTS:
            if rows := self._rows_of(part, models):
                values = common | part.settings | {"stage": part.stage.name, "rows": tuple(rows)}
                stages.append(part.stage.settings.parse(values))
        return stages
