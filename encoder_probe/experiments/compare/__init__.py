"""`stage=compare`: whether a row sees colours as its control does, and if not, which fault of its input explains it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, PlainSerializer

from encoder_probe.experiments.compare.faults import VARIANTS
from encoder_probe.imports import deferred
from encoder_probe.settings import Settings, as_list
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stimuli.pictures import Picture, find_pictures
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.store.schema import Schema, Variable

if TYPE_CHECKING:
    from encoder_probe.experiments.compare import cube, images, measure, scoring, section
else:
    cube, images, measure, scoring, section = deferred(__name__, "cube", "images", "measure", "scoring", "section")

GENERATED = 32  # images
_MOST_WITH_FAULTS = 16  # images
_MOST_PASSES = 970  # which leaves room under 1,000 for the checks of a model
_LEAST_PICTURES = 3
_MOST_PICTURES = 100


def _pictures(value: object) -> tuple[Picture, ...]:
    with_repeats = find_pictures(as_list(value), "compare.pictures", _MOST_PICTURES)
    pictures = tuple(dict.fromkeys(with_repeats))
    if len(pictures) < _LEAST_PICTURES:
        raise ValueError(f" needs {_LEAST_PICTURES} different pictures or more, and has {len(pictures)}.")
    return pictures


_Pictures = Annotated[
    Any, AfterValidator(_pictures), PlainSerializer(lambda pictures: [picture.sha256 for picture in pictures])
]


def with_faults(count: int) -> list[int]:
    """Choose which of `count` images are shown under every fault. The indices are evenly spaced."""
    passes_left = _MOST_PASSES - 2 * count  # after each image and its grey copy
    affordable = passes_left // (len(VARIANTS) - 1)
    chosen = min(count, _MOST_WITH_FAULTS, affordable)
    return np.linspace(0, count - 1, chosen).round().astype(int).tolist()


class CompareOptions(Settings):
    pictures: Annotated[_Pictures | None, "a folder of pictures, in place of the generated ones"] = None


class CompareSettings(EncoderSettings):
    unused_settings = tuple(f"protocol.{name}" for name in SceneSettings.model_fields if name != "seed")

    compare: CompareOptions = Field(default_factory=CompareOptions)

    def why_no_effect(self, key: str) -> str:
        if key != "protocol.seed":
            return super().why_no_effect(key)
        if self.compare.pictures:
            return "protocol.seed is for generated images, and not for compare.pictures."
        return ""

    def shared(self) -> dict[str, Any]:
        return self.compare.to_json() | {"seed": self.protocol.seed}

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        if shared["pictures"]:
            return {"compare.pictures": "YOUR_PICTURES"}
        return {"protocol.seed": shared["seed"]} if shared["seed"] else {}

    def passes(self) -> float:
        count = len(self.compare.pictures) if self.compare.pictures else GENERATED
        return 2 * count + len(with_faults(count)) * (len(VARIANTS) - 1)


_ROW = ("encoder",)
_EXAMPLES = ("encoder", "example", "y", "x", "channel")
SCHEMA = Schema(
    "compare",
    color_weight=Variable(_ROW, "length to an image's grey copy, over the length between images"),
    fault=Variable(_ROW, "fault of the input that explains the difference from the control"),
    fault_detail=Variable(_ROW, "that fault in words"),
    strength=Variable(_ROW, "amount of that fault"),
    explained=Variable(_ROW, "share of the squared difference that the nearest fault takes off"),
    moved=Variable(_ROW, "length to the control's embedding, over the control's length between images"),
    seen_as=Variable(_EXAMPLES, "the examples under that fault, in 8-bit sRGB"),
    # What was measured, from which all the above is worked out.
    grey_length=Variable(("encoder", "image"), "chord from an image to its grey copy"),
    between_length=Variable(("encoder", "image"), "mean chord from an image to the others"),
    point=Variable(("encoder", "variant", "shown", "feature"), "embedding under a fault, folded"),
    width=Variable(_ROW, "numbers in an embedding"),
    sent=Variable(_EXAMPLES, "small copy of an image, in 8-bit sRGB"),
)

STAGE = EncoderStage(
    "compare",
    CompareSettings,
    SCHEMA,
    title="Pipeline check",
    purpose="does it see colours as its control does, and if not, what broke?",
    measure=measure.measure,
    stimuli=images.stimulus_arrays,
    cube=cube.build_cube,
    scores=scoring.scores,
    faults=section.faults,
    remarks=section.remarks,
    section=section.section,
)
