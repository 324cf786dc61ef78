"""`stage=discrimination`: the colour difference that an encoder needs, in ΔE00, when the objects differ too."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, PlainSerializer

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds import CELL, CELL_VARIABLES
from encoder_probe.imports import deferred
from encoder_probe.settings import Many, Settings, choice, number, whole
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stages.settings import EncoderSettings
from encoder_probe.stimuli.objects import find_objects, refuse_partly_marked
from encoder_probe.stimuli.protocol import Protocol, distinct
from encoder_probe.stimuli.views import VARIATIONS, ObjectViews, PictureViews, Views
from encoder_probe.store.schema import Schema, Variable, coordinate, with_interval_ends

if TYPE_CHECKING:
    from encoder_probe.experiments.discrimination import measure, scoring, section, tracks
else:
    measure, scoring, section, tracks = deferred(__name__, "measure", "scoring", "section", "tracks")

DECISIONS = ("distance", "linear")
SENSES = ("lighter", "darker")
RUNGS = 6  # levels that are measured along a direction, at most
LEAST_LEVEL = 0.01  # in ΔE00; a smaller threshold is stored as this
_MOST_THRESHOLDS = 2000
_GRID = ("hues", "chromas", "lightness")
_OF_THE_PROTOCOL = ("size", "surround", "seed", "references")
_Objects = Annotated[
    Any, AfterValidator(find_objects), PlainSerializer(lambda found: [each.to_json() for each in found])
]


class DiscriminationOptions(Settings):
    variations: Annotated[
        Many[Annotated[str, choice(VARIATIONS)]] | None, "of place, shape, pictures; null is all that there are"
    ] = None
    hues: Annotated[Many[Annotated[float, number(0, 360)]], AfterValidator(distinct)] = (0, 90, 180, 270)
    chromas: Annotated[Many[Annotated[float, number(0, 200)]], AfterValidator(distinct)] = (20,)
    lightness: Annotated[float, number(0, 100)] = 50
    directions: Annotated[int, whole(1, 72), "in a*b*, evenly spaced from +a*; lighter and darker are added"] = 8
    views: Annotated[int, whole(6, 200), "of each colour"] = 12
    pictures: Annotated[_Objects | None, "a folder of your own objects"] = None
    unmarked: Annotated[
        str, choice(("refuse", "whole")), "or whole: shift a picture with no mask as a whole, though others have one"
    ] = Field("refuse", exclude=True)  # the pictures' own record has which of them are marked

    @property
    def chosen(self) -> list[str]:
        """List the variations that run."""
        wanted = self.variations or [name for name in VARIATIONS if name != "pictures" or self.pictures]
        return [name for name in VARIATIONS if name in wanted]


class DiscriminationSettings(EncoderSettings):
    passed_over = tuple(f"protocol.{name}" for name in Protocol.model_fields if name not in _OF_THE_PROTOCOL)

    protocol: Protocol = Field(default_factory=Protocol)
    discrimination: DiscriminationOptions = Field(default_factory=DiscriminationOptions)

    def why_no_effect(self, key: str) -> str:
        if key.removeprefix("discrimination.") in _GRID and self.protocol.references:
            return f"{key} cannot go with protocol.references, which give the colours."
        if key == "discrimination.unmarked" and not self.discrimination.pictures:
            return "discrimination.unmarked needs discrimination.pictures."
        if key == "protocol.size" and self.discrimination.chosen == ["pictures"]:
            return "protocol.size is for the variations place and shape."
        return "" if key.startswith("protocol.") else super().why_no_effect(key)

    def shared(self) -> dict[str, Any]:
        own = self.discrimination.to_json() | {"variations": self.discrimination.chosen}
        return own | self.protocol.model_dump(mode="json", include=set(_OF_THE_PROTOCOL))

    @classmethod
    def typed(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        defaults = cls().shared()
        changed = {key: value for key, value in shared.items() if value != defaults[key]}
        if "pictures" in changed:
            changed["pictures"] = "YOUR_PICTURES"
        return {
            f"{'protocol' if key in _OF_THE_PROTOCOL else 'discrimination'}.{key}": each
            for key, each in changed.items()
        }

    def passes(self) -> float:
        own = self.discrimination
        colors = self._references * (1 + RUNGS * (own.directions + len(SENSES)))
        return len(own.chosen) * own.views * colors

    def work(self) -> str:
        return f"at most {self.passes():,} forward passes each"

    @property
    def _references(self) -> int:
        return len(self.protocol.references or ()) or len(self.discrimination.hues) * len(self.discrimination.chromas)

    def views_of(self, variation: str) -> Views:
        own = self.discrimination
        if variation == "pictures":
            return PictureViews(self.protocol, own.views, own.pictures or ())
        return ObjectViews(self.protocol, own.views, has_shapes=variation == "shape")

    def check(self) -> None:
        super().check()
        own = self.discrimination
        if ("pictures" in own.chosen) != bool(own.pictures):
            raise ProbeError(
                "discrimination.pictures, and pictures among discrimination.variations, each need the other."
            )
        if own.unmarked == "refuse":
            refuse_partly_marked(own.pictures or ())
        if self._references * (own.directions + len(SENSES)) > _MOST_THRESHOLDS:
            raise ProbeError(f"These references and discrimination.directions make over {_MOST_THRESHOLDS} thresholds.")
        for variation in own.chosen:  # refuses a surround or a picture that cannot be used
            self.views_of(variation).shown(tracks.references_of(self.shared())[0])


_BY_DECISION = ("encoder", "variation", "decision")


def _of_tracks(prefix: str, dim: str) -> dict[str, Variable]:
    """Describe what is found along the directions in a*b*, or along L*."""
    shown = ("encoder", "variation", *CELL, dim)
    found = (*_BY_DECISION, *CELL, dim)
    return {
        **with_interval_ends(
            f"{prefix}threshold", Variable(found, "difference at which 2/3 of the trials are right", "ΔE00")
        ),
        f"{prefix}reached": Variable(found, "whether there is a threshold inside sRGB", is_flag=True),
        f"{prefix}best_accuracy": Variable(found, "highest accuracy at a measured level"),
        f"{prefix}accuracy": Variable((*found, "rung"), "accuracy at the level"),
        f"{prefix}level": Variable((*shown, "rung"), "difference that was shown", "ΔE00"),
        f"{prefix}max_level": Variable(shown, "difference that was shown at the edge of sRGB", "ΔE00"),
    }


SCHEMA = Schema(
    "discrimination",
    **_of_tracks("", "direction"),
    **_of_tracks("lightness_", "sense"),
    **with_interval_ends("overall_threshold", Variable(_BY_DECISION, "threshold of all the trials together", "ΔE00")),
    overall_accuracy=Variable((*_BY_DECISION, "delta_e"), "accuracy over all references and directions"),
    overall_accuracy_without=Variable((*_BY_DECISION, "delta_e", "view"), "the same without one view"),
    shuffled_accuracy=Variable(("encoder", "variation"), "accuracy of the linear decision with shuffled colours"),
    lab_weights=Variable(("encoder", "variation", "feature", "channel"), "weights of the readout of CIELAB"),
    lab_bias=Variable(("encoder", "variation", "channel"), "bias of the readout of CIELAB", "CIELAB unit"),
    confusion=Variable((*_BY_DECISION, "color", "retrieved"), "share of the searches for a colour that find this one"),
    **with_interval_ends("top1", Variable(_BY_DECISION, "share of the searches that find the same colour")),
    reference_lab=Variable((*CELL, "channel"), "reference", "CIELAB unit"),
    color_lab=Variable(("color", "channel"), "colour of the palette", "CIELAB unit"),
    shown_lab=Variable(("variation", "color", "channel"), "mean colour that was shown for it", "CIELAB unit"),
    example=Variable(
        ("variation", "example_number", "row", "column", "channel"), "small copy of an image, in 8-bit sRGB"
    ),
    variation=coordinate("variation", "what differs between the views", blank="selected"),
    decision=coordinate("decision", "how the odd view is chosen", blank="selected"),
    direction=coordinate("direction", "direction of the step, from +a*", "degree", blank=np.nan),
    sense=coordinate("sense", "direction of the step along L*", blank="selected"),
    delta_e=coordinate("delta_e", "difference that was shown", "ΔE00"),
    color=coordinate("color", "name of the colour searched for", blank="selected"),
    retrieved=coordinate("retrieved", "name of the colour found", blank="selected"),
    **{name: CELL_VARIABLES[name] for name in CELL},
)

STAGE = EncoderStage(
    "discrimination",
    DiscriminationSettings,
    SCHEMA,
    title="Discrimination",
    purpose="how large a colour difference does it need, when the objects differ too?",
    measure=measure.measure,
    stimuli=tracks.stimulus_arrays,
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
)
