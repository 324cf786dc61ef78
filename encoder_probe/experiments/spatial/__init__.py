"""`stage=spatial`: contrast sensitivity, masking and matching, against people's."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, StrictBool

from encoder_probe.imports import deferred
from encoder_probe.settings import Many, Settings, choice
from encoder_probe.stage_settings.encoder import WholeImageSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store.schema import Schema, Variable, coordinate, with_interval_ends

if TYPE_CHECKING:
    from encoder_probe.experiments.spatial import cube, measure, scoring, section
else:
    cube, measure, scoring, section = deferred(__name__, "cube", "measure", "scoring", "section")

TESTS = {
    "gabor_ach": "Achromatic Gabor",
    "noise_ach": "Achromatic noise",
    "gabor_rg": "Red–green Gabor",
    "gabor_yv": "Yellow–violet Gabor",
    "luminance": "Luminance",
    "area": "Area",
    "masking_coherent": "Coherent masking",
    "masking_incoherent": "Incoherent masking",
    "matching": "Contrast matching",
}

SCHEMA = Schema(
    "spatial",
    **with_interval_ends("score", Variable(("encoder", "test"), "rank correlation, or for matching the error")),
    **with_interval_ends("pixel_score", Variable(("test",), "score of raw pixels")),
    test=coordinate("test", "name of the test"),
    factor=coordinate("factor", "multiple of the human threshold"),
    distance=Variable(("encoder", "condition", "factor"), "angle between the embeddings, over π"),
    contrast=Variable(("encoder", "condition"), "the encoder's threshold or matching contrast"),
    human=Variable(("condition",), "human threshold or matching contrast"),
    condition_test=coordinate("condition", "test that the condition is of"),
    x=coordinate("condition", "value that the test varies, in that test's unit"),
    level=coordinate("condition", "for matching, the contrast at 5 cycles per degree"),
    height=Variable(("encoder",), "height of the image", "pixel"),
    width=Variable(("encoder",), "width of the image", "pixel"),
    field_degrees=Variable(("encoder",), "width of the image in the visual field", "degree"),
)

_PASSES_A_TEST = 200


def _in_standard_order(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in TESTS if name in names)


class SpatialOptions(Settings):
    tests: Annotated[Many[Annotated[str, choice(TESTS)]], AfterValidator(_in_standard_order)] = tuple(TESTS)
    normalise: Annotated[StrictBool, "false leaves out the encoder's input normalisation, as published"] = True


class SpatialSettings(WholeImageSettings):
    unused_settings = ("protocol.",)  # it draws its own patterns

    spatial: SpatialOptions = Field(default_factory=SpatialOptions)

    def passes(self) -> float:
        return _PASSES_A_TEST * len(self.spatial.tests)

    def shared(self) -> dict[str, Any]:
        return self.spatial.to_json()

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        return {f"spatial.{key}": value for key, value in shared.items()}


STAGE = EncoderStage(
    "spatial",
    SpatialSettings,
    SCHEMA,
    title="Spatial vision",
    purpose="has it human contrast sensitivity and masking?",
    measure=measure.measure,
    stimuli=cube.stimulus_arrays,
    cube=cube.build_cube,
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
    across=section.across_stages,
)
