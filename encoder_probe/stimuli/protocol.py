"""The settings that decide which colours are shown and the region that they are scored against."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.settings import Many, choice, number, whole
from encoder_probe.stimuli.scene_settings import SceneSettings

MAX_CELLS = 10_000
MAX_STIMULI = 5_000_000
_GRID = ("hues", "chromas", "lightness")


def distinct(axis: tuple[float, ...]) -> tuple[float, ...]:
    # Modulo 360 makes hues 0 and 360 the same, and leaves every allowed chroma as it is.
    if len({value % 360 for value in axis}) < len(axis):
        raise ValueError(" holds the same value twice, which would count its cells twice.")
    return tuple(map(abs, axis))  # -0.0 is 0.0


def _read_references(value: object) -> object:
    from encoder_probe.stimuli.references import references_from

    return references_from(value, MAX_CELLS)


class Protocol(SceneSettings, extra="forbid"):
    optional = ("size", "surround", "image", *_GRID)

    sampling: Annotated[
        str, choice(("balanced", "uniform")), "half inside the region, or uniform over the disc; also protocol=NAME"
    ] = "balanced"
    hues: Annotated[Many[Annotated[float, number(0, 360)]], AfterValidator(distinct)] = tuple(range(0, 360, 20))
    chromas: Annotated[Many[Annotated[float, number(0, 200)]], AfterValidator(distinct)] = (5, 20, 60, 80)
    lightness: Annotated[float, number(0, 100)] = 50
    threshold: Annotated[float, number(0.01, 10)] = 1
    formula: Annotated[str, choice(("ciede2000", "cie94")), "or cie94"] = "ciede2000"
    samples: Annotated[int, whole(2, 20_000)] = 500
    bits: Annotated[str, choice(("float", "8")), "or 8"] = "float"
    gamut: Annotated[str, choice(("clip", "extend")), "or extend"] = "clip"
    # The file is read here and once. A study stores its colours, as rows of a name and L*, a*, b*.
    references: Annotated[
        Annotated[Any, AfterValidator(_read_references)] | None, "a table of your own colours, for hues and chromas"
    ] = None
    space: Annotated[str, choice(("ab", "lab")), "samples in a disc of one lightness, or lab: in a ball"] = "ab"

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The cube's dimensions for the cells, and their labels."""
        if self.references:
            return {"reference": [name for name, *_ in self.references]}
        return {"chroma": list(self.chromas), "hue": list(self.hues)}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def _uses(self, key: str) -> bool:
        return not self.references if key in _GRID else super()._uses(key)

    def why_unused(self, key: str) -> str:
        if key in _GRID:
            return f"protocol.{key} cannot go with protocol.references, which give the colours."
        return super().why_unused(key)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if self.sampling == "balanced" and self.samples % 2:
            raise ProbeError(
                f"protocol.samples={self.samples} is odd; the balanced protocol needs an even count, "
                "half inside the region and half outside."
            )
        if self.cells > MAX_CELLS or self.cells * self.samples > MAX_STIMULI:
            raise ProbeError(
                f"{self.cells} cells of {self.samples} samples is past the limit of {MAX_CELLS:,} cells and "
                f"{MAX_STIMULI:,} samples in all. Use fewer hues, chromas, references or samples."
            )
        return self
