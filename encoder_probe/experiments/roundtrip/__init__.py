"""`stage=roundtrip`: how far an autoencoder moves colours, and a table that moves them back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, PlainSerializer

from encoder_probe.errors import ProbeError
from encoder_probe.imports import deferred
from encoder_probe.model_spec import ROUND_TRIP_BASELINES, ModelSpec
from encoder_probe.settings import Settings, as_list, whole
from encoder_probe.stage_settings.encoder import EncoderSettings, changed_settings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stimuli.pictures import find_pictures
from encoder_probe.stimuli.protocol import Protocol, SceneSettings
from encoder_probe.store.results import CHECKPOINT, Result
from encoder_probe.store.schema import Schema, Variable, coordinate

if TYPE_CHECKING:
    from encoder_probe.experiments.roundtrip import colors, measure, scoring, section
else:
    colors, measure, scoring, section = deferred(__name__, "colors", "measure", "scoring", "section")

BLUR = 1 / 32  # the Gaussian's σ, as a share of a picture's side
_COLOR_KEYS = ("references", "bits")  # of `protocol`
_USED_PROTOCOL_KEYS = {*SceneSettings.model_fields, *_COLOR_KEYS}
_BACKENDS_WITH_DECODERS = ("diffusers", "python", "module")
_Pictures = Annotated[
    Any,
    AfterValidator(lambda value: find_pictures(as_list(value), "roundtrip.pictures")),
    PlainSerializer(lambda pictures: [picture.sha256 for picture in pictures]),
]


class RoundTripOptions(Settings):
    trips: Annotated[int, whole(1, 100)] = 5
    steps: Annotated[int, whole(2, 33), "of the lattice, along each sRGB channel"] = 9
    pictures: Annotated[_Pictures | None, "a picture or a folder of pictures"] = None


class RoundTripSettings(EncoderSettings):
    needed_part = "decoder"
    unused_settings = (
        "readout",
        "metric",
        *(f"protocol.{name}" for name in set(Protocol.model_fields) - _USED_PROTOCOL_KEYS),
    )

    protocol: Protocol = Field(default_factory=Protocol)
    roundtrip: RoundTripOptions = Field(default_factory=RoundTripOptions)

    def why_no_effect(self, key: str) -> str:
        if key == "roundtrip.steps" and self.protocol.references:
            return "roundtrip.steps cannot go with protocol.references, which give the colours."
        return super().why_no_effect(key)

    def _stored_size(self, label: str) -> int | None:
        store = STAGE.store(self.out)
        result = Result.read(store, label) or Result.read(store, label, CHECKPOINT)
        return result.provenance.input_size if result else None

    def _needs_size_in_label(self, model: ModelSpec) -> bool:
        """Tell whether the model's label needs its size.

        It does if the study has that label already, or has the plain label at another size.
        """
        if not model.input_size or model.given_label:
            return False
        if self._stored_size(model.with_size_in_label().label) is not None:
            return True
        return self._stored_size(model.label) not in (None, model.input_size)

    def _at_one_size(self) -> list[ModelSpec]:
        """Add the baselines that the user has not named, and give all baselines this input size."""
        models = super()._at_one_size()
        if not models:
            return models
        sources = {model.source for model in models}
        for name in ROUND_TRIP_BASELINES:
            if name not in sources:
                models.append(replace(ModelSpec.parse(name), is_optional=True))
        return [replace(model, input_size=self.input_size) if model.is_baseline else model for model in models]

    def passes(self) -> float:
        options = self.roundtrip
        references = self.protocol.references
        color_count = len(references) if references else options.steps**3
        picture_count = len(options.pictures or ())
        return (color_count + picture_count) * options.trips

    def work(self) -> str:
        return f"about {self.passes():,} round trips each"

    def shared(self) -> dict[str, Any]:
        protocol = self.protocol.in_effect().model_dump(mode="json", include=_USED_PROTOCOL_KEYS)
        return self.roundtrip.to_json() | protocol

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        defaults = cls().shared()
        overrides = {}
        for group, keys in (("roundtrip", RoundTripOptions.model_fields), ("protocol", _COLOR_KEYS)):
            for key in keys:
                if shared[key] != defaults[key]:
                    overrides[f"{group}.{key}"] = shared[key]
        if shared["pictures"]:  # the study has only their hashes
            overrides["roundtrip.pictures"] = "YOUR_PICTURES"
        return overrides | changed_settings(SceneSettings.parse(shared))

    def check(self) -> None:
        super().check()
        colors.colors_of(self.shared())  # refuses a reference outside sRGB
        for model in self.as_given():
            if model.backend not in _BACKENDS_WITH_DECODERS and model.source not in ROUND_TRIP_BASELINES:
                raise ProbeError(
                    f"{model.source} gives no image back. Name a diffusers: autoencoder, a python: module from images "
                    f"to images, {' or '.join(ROUND_TRIP_BASELINES)}."
                )
            if model.readout or model.metric:
                raise ProbeError("stage=roundtrip reads the decoded image. Leave out readout and metric.")


_BY_COLOR = ("encoder", "trip", "color")
_BY_PICTURE = ("encoder", "trip", "picture")
_HELD_OUT = ("encoder", "context", "held_out")
SCHEMA = Schema(
    "roundtrip",
    delta_e=Variable(_BY_COLOR, "difference from the colour that was sent", "ΔE00"),
    shift=Variable((*_BY_COLOR, "channel"), "shift in L*, a* and b*", "CIELAB unit"),
    chroma_shift=Variable(_BY_COLOR, "shift in chroma", "CIELAB unit"),
    hue_shift=Variable(_BY_COLOR, "shift in hue", "degree"),
    sent_lab=Variable(("encoder", "color", "channel"), "colour that was read from the image sent", "CIELAB unit"),
    srgb=Variable(("color", "channel"), "colour, in sRGB from 0 to 1"),
    correction=Variable(("encoder", "red", "green", "blue", "channel"), "table from the decoded sRGB to that sent"),
    held_out_delta_e=Variable(_HELD_OUT, "drift of a held-out colour in one trip", "ΔE00"),
    held_out_corrected=Variable(_HELD_OUT, "the same after the table", "ΔE00"),
    picture_delta_e=Variable(_BY_PICTURE, "mean difference of the blurred pixels", "ΔE00"),
    picture_shift=Variable((*_BY_PICTURE, "channel"), "mean shift in L*, a* and b*", "CIELAB unit"),
    picture_example=Variable(
        ("encoder", "moment", "example", "y", "x", "channel"), "small copy of a picture, as sent and after one trip"
    ),
    picture_corrected=Variable(("encoder", "picture"), "mean difference after one trip and the table", "ΔE00"),
    trip=coordinate("trip", "number of round trips", blank=np.nan),
    color=coordinate("color", "name or code of the colour", blank="selected"),
    context=coordinate("context", "scene of the held-out colours", blank="selected"),
    picture=coordinate("picture", "file of the picture", blank="selected"),
)

STAGE: EncoderStage[RoundTripSettings] = EncoderStage(
    "roundtrip",
    RoundTripSettings,
    SCHEMA,
    title="Round trips",
    purpose="how far does an autoencoder move colours?",
    measure=measure.measure,
    stimuli=colors.stimulus_arrays,
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
)
