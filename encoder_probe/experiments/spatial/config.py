"""The settings of `stage=spatial`."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictBool

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.model_spec import PIXELS, ModelSpec
from encoder_probe.settings import Many, Settings, choice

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


class SpatialOptions(Settings):
    tests: Annotated[
        Many[Annotated[str, choice(TESTS)]],
        AfterValidator(lambda names: tuple(name for name in TESTS if name in names)),
    ] = tuple(TESTS)
    normalise: Annotated[StrictBool, "false leaves out the encoder's input normalisation, as published"] = True


class SpatialSettings(EncoderSettings):
    passed_over = ("protocol.",)  # it draws its own patterns

    spatial: SpatialOptions = Field(default_factory=SpatialOptions)

    def shared(self) -> dict[str, Any]:
        return self.spatial.to_json()

    def named(self, key: str = "encoder") -> tuple[ModelSpec, ...]:
        """Raw pixels stand beside every run. They replace the colour spaces, which see no pattern."""
        models = super().named(key)
        if key != "encoder" or not models:
            return models
        kept = tuple(model for model in models if not model.is_baseline or model.source == PIXELS)
        if any(model.source == PIXELS for model in kept):
            return kept
        return (*kept, replace(ModelSpec.parse(PIXELS), is_optional=bool(kept)))

    def check(self) -> None:
        if not any(not model.is_baseline or model.source == PIXELS for model in super().named()):
            raise ProbeError(f"The colour spaces see one colour, and no pattern. Use encoder={PIXELS}.")
