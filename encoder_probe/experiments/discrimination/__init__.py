"""`stage=discrimination`: the colour difference that an encoder needs, in ΔE00, when the objects differ too."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field, PlainSerializer, StrictBool

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds import CELL, CELL_VARIABLES
from encoder_probe.imports import deferred
from encoder_probe.settings import Many, Settings, choice, number, whole
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stimuli.objects import find_objects, refuse_partly_marked
from encoder_probe.stimuli.protocol import Protocol, distinct
from encoder_probe.stimuli.views import VARIATIONS, ObjectViews, PictureViews, Views
from encoder_probe.store.schema import Schema, Variable, coordinate, with_interval_ends

if TYPE_CHECKING:
    from encoder_probe.experiments.discrimination import cube, measure, scoring, section, tracks
else:
    cube, measure, scoring, section, tracks = deferred(__name__, "cube", "measure", "scoring", "section", "tracks")

DECISIONS = ("distance", "linear")
SENSES = ("lighter", "darker")
METHOD = "own views"
ROUNDS = 3  # along a direction; each round's levels are chosen from the results of those before it
LEAST_LEVEL = 0.01  # in ΔE00; a smaller threshold is stored as this
_MOST_THRESHOLDS = 2000
_MOST_SEARCHED = 30_000  # images
_MOST_PER_REFERENCE = 256  # images
_GRID = ("hues", "chromas", "lightness")
_PROTOCOL_SETTINGS = ("size", "surround", "seed", "references")
_Objects = Annotated[
    Any, AfterValidator(find_objects), PlainSerializer(lambda pictures: [picture.to_json() for picture in pictures])
]


class Counts(NamedTuple):
    """How many images a variation has of each kind."""

    pictures: int  # 0 where the objects are generated
    per_reference: int  # in the reference's own colour
    per_round: int  # along one direction; 0 where no thresholds are measured
    objects: int  # in the search, each in every colour
    colors: int  # in the search; 0 where there is none
    gamut: int  # in random colours, for the readout that is saved
    total: int


def counts_of(shared: Mapping[str, Any], variation: str) -> Counts:
    views = shared["views"]
    pictures = len(shared["pictures"]) if variation == "pictures" else 0
    named_references = len(shared["references"] or ())
    references = named_references or len(shared["hues"]) * len(shared["chromas"])

    has_search = named_references > 1
    objects = colors = 0
    if has_search:
        objects = pictures or 2 * views
        colors = named_references

    has_thresholds = shared["thresholds"] or not has_search
    per_round = views if has_thresholds else 0
    per_reference = min(8 * per_round, _MOST_PER_REFERENCE)
    directions = shared["directions"] + len(SENSES)
    in_trials = references * (per_reference + ROUNDS * per_round * directions)

    before_gamut = in_trials + objects * colors
    gamut = max(40 * views, pictures - before_gamut)  # so that every picture is used
    return Counts(pictures, per_reference, per_round, objects, colors, gamut, total=before_gamut + gamut)


class DiscriminationOptions(Settings):
    variations: Annotated[
        Many[Annotated[str, choice(VARIATIONS)]] | None, "of place, shape, pictures; null is all that there are"
    ] = None
    hues: Annotated[Many[Annotated[float, number(0, 360)]], AfterValidator(distinct)] = (0, 90, 180, 270)
    chromas: Annotated[Many[Annotated[float, number(0, 200)]], AfterValidator(distinct)] = (20,)
    lightness: Annotated[float, number(0, 100)] = 50
    directions: Annotated[int, whole(1, 72), "in a*b*, evenly spaced from +a*; lighter and darker are added"] = 8
    views: Annotated[int, whole(6, 200), "along each direction in each round; all the other counts grow with it"] = 12
    thresholds: Annotated[StrictBool, "with a palette, measure each colour's thresholds besides the search"] = False
    pictures: Annotated[_Objects | None, "a folder of your own objects"] = None
    unmarked: Annotated[
        str, choice(("refuse", "whole")), "or whole: shift a picture with no mask as a whole, though others have one"
    ] = Field("refuse", exclude=True)  # the pictures' own record has which of them are marked

    @property
    def chosen(self) -> list[str]:
        """List the variations that run."""
        if self.variations:
            return [name for name in VARIATIONS if name in self.variations]
        if self.pictures:
            return list(VARIATIONS)
        return [name for name in VARIATIONS if name != "pictures"]


class DiscriminationSettings(EncoderSettings):
    unused_settings = tuple(f"protocol.{name}" for name in Protocol.model_fields if name not in _PROTOCOL_SETTINGS)

    protocol: Protocol = Field(default_factory=Protocol)
    discrimination: DiscriminationOptions = Field(default_factory=DiscriminationOptions)

    def why_no_effect(self, key: str) -> str:
        if key.removeprefix("discrimination.") in _GRID and self.protocol.references:
            return f"{key} cannot go with protocol.references, which give the colours."
        if key == "discrimination.unmarked" and not self.discrimination.pictures:
            return "discrimination.unmarked needs discrimination.pictures."
        if key == "discrimination.thresholds" and not self._has_palette:
            return "discrimination.thresholds is for a palette of two colours or more. Other runs always have them."
        if key == "protocol.size" and self.discrimination.chosen == ["pictures"]:
            return "protocol.size is for the variations place and shape."
        return "" if key.startswith("protocol.") else super().why_no_effect(key)

    def shared(self) -> dict[str, Any]:
        options = self.discrimination
        resolved = {
            "variations": options.chosen,
            "thresholds": options.thresholds and self._has_palette,
            "method": METHOD,
        }
        protocol = self.protocol.model_dump(mode="json", include=set(_PROTOCOL_SETTINGS))
        return options.to_json() | resolved | protocol

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        defaults = cls().shared()
        overrides = {}
        for key, value in shared.items():
            if value == defaults[key] or key == "method":
                continue
            group = "protocol" if key in _PROTOCOL_SETTINGS else "discrimination"
            overrides[f"{group}.{key}"] = "YOUR_PICTURES" if key == "pictures" else value
        return overrides

    def passes(self) -> float:
        return sum(counts_of(self.shared(), variation).total for variation in self.discrimination.chosen)

    @property
    def _has_palette(self) -> bool:
        return len(self.protocol.references or ()) > 1

    def views_of(self, variation: str) -> Views:
        if variation == "pictures":
            return PictureViews(self.protocol, self.discrimination.pictures or ())
        return ObjectViews(self.protocol, has_shapes=variation == "shape")

    def check(self) -> None:
        super().check()
        options = self.discrimination
        if ("pictures" in options.chosen) != bool(options.pictures):
            raise ProbeError(
                "discrimination.pictures, and pictures among discrimination.variations, each need the other."
            )
        if options.unmarked == "refuse":
            refuse_partly_marked(options.pictures or ())
        shared = self.shared()
        references = tracks.references_of(shared)
        thresholds = len(references) * (options.directions + len(SENSES))
        for variation in options.chosen:
            counts = counts_of(shared, variation)
            if counts.per_round and thresholds > _MOST_THRESHOLDS:
                raise ProbeError(
                    f"These references and discrimination.directions make over {_MOST_THRESHOLDS} thresholds."
                )
            if counts.objects * counts.colors > _MOST_SEARCHED:
                sizes = f"{counts.objects} objects in {counts.colors} colours"
                raise ProbeError(f"A search among {sizes} is past the limit of {_MOST_SEARCHED:,} images.")
            self.views_of(variation).shown(references[0], np.arange(1))  # refuses an unusable surround or picture


_BY_VARIATION = ("encoder", "variation")
_BY_DECISION = (*_BY_VARIATION, "decision")


def _track_variables(prefix: str, dim: str) -> dict[str, Variable]:
    """Describe the variables of the directions in a*b*, or of those along L*."""
    shown_dims = ("encoder", "variation", *CELL, dim)
    score_dims = (*_BY_DECISION, *CELL, dim)
    return {
        **with_interval_ends(
            f"{prefix}threshold", Variable(score_dims, "difference at which 2/3 of the trials are right", "ΔE00")
        ),
        f"{prefix}reached": Variable(score_dims, "whether there is a threshold inside sRGB", is_flag=True),
        f"{prefix}best_accuracy": Variable(score_dims, "highest accuracy within the levels shown"),
        f"{prefix}accuracy": Variable((*score_dims, "rung"), "accuracy at the level"),
        f"{prefix}level": Variable((*shown_dims, "rung"), "difference that was shown", "ΔE00"),
        f"{prefix}max_level": Variable(shown_dims, "difference that was shown at the edge of sRGB", "ΔE00"),
    }


SCHEMA = Schema(
    "discrimination",
    lab_bias=Variable((*_BY_VARIATION, "channel"), "bias of the readout of CIELAB", "CIELAB unit"),
    **_track_variables("", "direction"),
    **_track_variables("lightness_", "sense"),
    **with_interval_ends("overall_threshold", Variable(_BY_DECISION, "threshold of all the trials together", "ΔE00")),
    overall_accuracy=Variable((*_BY_DECISION, "delta_e"), "accuracy over all references and directions"),
    overall_accuracy_without=Variable((*_BY_DECISION, "delta_e", "view"), "the same without one unit of the views"),
    shuffled_accuracy=Variable(("encoder", "variation"), "accuracy of the linear decision with shuffled colours"),
    lab_weights=Variable(("encoder", "variation", "feature", "channel"), "weights of the readout of CIELAB"),
    readout_error=Variable(_BY_VARIATION, "mean error of that readout, on objects that it has not seen", "ΔE00"),
    confusion=Variable((*_BY_DECISION, "color", "retrieved"), "share of the searches for a colour that find this one"),
    **with_interval_ends("top1", Variable(_BY_DECISION, "share of the searches that find the same colour")),
    top1_by_object=Variable((*_BY_DECISION, "object"), "the same for each object's searches"),
    # What was measured, from which all the above is scored.
    test_level=Variable((*_BY_VARIATION, "test"), "difference that a test image showed", "ΔE00"),
    test_chord=Variable((*_BY_VARIATION, "test", "partner"), "chord from a test image to one of the reference"),
    reference_chord=Variable((*_BY_VARIATION, "origin", "first", "second"), "chord between two images of a reference"),
    read_lab=Variable((*_BY_VARIATION, "image", "channel"), "colour that was read from an image", "CIELAB unit"),
    shuffled_lab=Variable((*_BY_VARIATION, "image", "channel"), "the same with shuffled images", "CIELAB unit"),
    edge_level=Variable((*_BY_VARIATION, "track"), "difference at the edge of sRGB", "ΔE00"),
    nearest=Variable((*_BY_DECISION, "object", "color", "retrieved"), "length to the nearest image of a colour"),
    tie=Variable(_BY_VARIATION, "difference within which two chords count as equal"),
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
    scored=cube.with_scores,
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
)
