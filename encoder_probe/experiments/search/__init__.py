"""`stage=search`: how often a photograph's nearest neighbours have its colour, and a colour head that improves that."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.imports import deferred
from encoder_probe.settings import Settings, UserPath, as_path, whole
from encoder_probe.stage_settings.encoder import WholeImageSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store.schema import Schema, Variable, coordinate, with_interval_ends

if TYPE_CHECKING:
    from encoder_probe.experiments.search import measure, scoring, section
else:
    measure, scoring, section = deferred(__name__, "measure", "scoring", "section")

SOURCES = ("readout", "pixels")
WEIGHTS = (0, 0.125, 0.25, 0.5, 1, 2, 4)
MATCHES = ("color", "kind", "both")
HEADS = ("none", "chosen")
_LEAST_PHOTOS = 6


class SearchOptions(Settings):
    pictures: Annotated[UserPath | None, "a folder of photographs, with its subfolders"] = None
    labels: Annotated[UserPath | None, "a table with the columns file, color and, optionally, kind"] = None
    k: Annotated[int, whole(1, 50), "nearest photographs that count"] = 5
    catalogue: Any = None  # read here and once, since the files may change while the tasks wait

    derived = ("catalogue",)

    @model_validator(mode="before")
    @classmethod
    def _read_catalogue(cls, values: Any) -> Any:
        if not (isinstance(values, Mapping) and values.get("pictures") and values.get("labels")):
            return values
        from encoder_probe.stimuli.catalogue import read_catalogue

        catalogue = read_catalogue(as_path(values["pictures"]), as_path(values["labels"]))
        return {**values, "catalogue": catalogue}

    def check_count(self, photos: int, what: str) -> None:
        least = max(_LEAST_PHOTOS, self.k + 2)
        if photos < least:
            raise ProbeError(f"search.k={self.k} needs at least {least} {what}, and there are {photos}.")


class SearchSettings(WholeImageSettings):
    unused_settings = ("protocol.", "metric")

    search: SearchOptions = Field(default_factory=SearchOptions)

    def shared(self) -> dict[str, Any]:
        catalogue = self.search.catalogue
        identity = {"sha256": catalogue.digest} if catalogue else None
        return {"catalogue": identity, "k": self.search.k}

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        return {"search.pictures": "YOUR_PICTURES", "search.labels": "YOUR_LABELS.csv", "search.k": shared["k"]}

    def passes(self) -> float:
        return len(self.search.catalogue.photos) if self.search.catalogue else np.nan

    def check(self) -> None:
        super().check()
        if not self.search.catalogue:
            raise ProbeError(
                "stage=search needs search.pictures=FOLDER and search.labels=TABLE. "
                "`python -m encoder_probe.search_example FOLDER` draws a small catalogue to try it on."
            )
        if any(model.metric for model in self.as_given()):
            raise ProbeError("stage=search measures a search by cosine. Leave out metric.")
        self.search.check_count(len(self.search.catalogue.photos), "labelled photographs")


_ROW = ("encoder",)
_BY_HEAD = ("encoder", "head")
SCHEMA = Schema(
    "search",
    **with_interval_ends(
        "precision_at_k", Variable(("encoder", "source", "weight", "match"), "share of the k nearest that match")
    ),
    held_out_precision=Variable((*_BY_HEAD, "match"), "the same, with the head chosen on other photographs"),
    by_photo=Variable((*_BY_HEAD, "match", "photo"), "each photograph's part in that, or NaN for a copy"),
    chance=Variable(("match",), "share of the other photographs that match"),
    chosen_source=Variable(_ROW, "source of the best colour part"),
    chosen_weight=Variable(_ROW, "weight of the best colour part"),
    part_scale=Variable(("encoder", "source"), "length of the colour part at a weight of 1"),
    readout_weights=Variable(("encoder", "color", "feature"), "weights of the readout of the colour names"),
    readout_bias=Variable(("encoder", "color"), "bias of that readout"),
    confusion=Variable((*_BY_HEAD, "color", "retrieved"), "share of a colour's neighbours that have this one"),
    example=Variable((*_BY_HEAD, "query", "rank", "y", "x", "channel"), "a query and its neighbours, in 8-bit sRGB"),
    example_matches=Variable((*_BY_HEAD, "query", "rank"), "whether it has the query's colour", is_flag=True),
    copy_of=Variable(("encoder", "photo"), "number of the photograph that this one is a copy of, or -1"),
    unlabelled=Variable(("encoder", "unlabelled_number"), "file that has no label"),
    absent=Variable(("encoder", "absent_number"), "name in the table that has no file"),
    source=coordinate("source", "where the colour part comes from", blank="selected"),
    weight=coordinate("weight", "mean squared distance of the colour part, over the embedding's", blank=np.nan),
    match=coordinate("match", "what a neighbour must share with the query", blank="selected"),
    head=coordinate("head", "colour head", blank="selected"),
    photo=coordinate("photo", "file of the photograph"),
    color=coordinate("color", "name of the query's colour", blank="selected"),
    retrieved=coordinate("retrieved", "name of the neighbour's colour", blank="selected"),
)

STAGE = EncoderStage(
    "search",
    SearchSettings,
    SCHEMA,
    title="Search",
    purpose="does a search among your photographs find their colour, and what would make it?",
    measure=measure.measure,
    stimuli=lambda _: [WEIGHTS],  # and the settings have the catalogue's hash
    scores=scoring.scores,
    opening=section.opening,
    remarks=section.remarks,
    section=section.section,
)
