"""The settings that decide which colours are shown and what counts as the human region."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from encoder_probe import checks
from encoder_probe.color.difference import FORMULAS
from encoder_probe.errors import ProbeError

MAX_SAMPLES = 20_000
MAX_CELLS = 10_000
MAX_STIMULI = 5_000_000


def _axis(key: str, values: Any, high: float) -> tuple[float, ...]:
    axis = tuple(checks.number(f"Each of {key}", value, 0, high) for value in checks.as_list(key, values))
    # Modulo 360 makes hues 0 and 360 the same, and leaves every allowed chroma as it is.
    if len({value % 360 for value in axis}) < len(axis):
        raise ProbeError(f"{key} holds the same value twice, which would count its cells twice.")
    return axis


@dataclass(frozen=True)
class Protocol:
    sampling: str = "balanced"
    hues: tuple[float, ...] = tuple(range(0, 360, 20))
    chromas: tuple[float, ...] = (5, 20, 60, 80)
    lightness: float = 50
    threshold: float = 1
    formula: str = "ciede2000"
    samples: int = 500
    bits: str = "float"
    gamut: str = "clip"
    seed: int = 0

    def __post_init__(self) -> None:
        clean = {
            "sampling": checks.one_of("protocol", self.sampling, ("balanced", "uniform")),
            "hues": _axis("protocol.hues", self.hues, 360),
            "chromas": _axis("protocol.chromas", self.chromas, 200),
            "lightness": checks.number("protocol.lightness", self.lightness, 0, 100),
            "threshold": checks.number("protocol.threshold", self.threshold, 0.01, 10),
            "formula": checks.one_of("protocol.formula", self.formula, FORMULAS),
            "samples": checks.integer("protocol.samples", self.samples, 2, MAX_SAMPLES),
            "bits": checks.one_of("protocol.bits", self.bits, ("float", "8")),
            "gamut": checks.one_of("protocol.gamut", self.gamut, ("clip", "extend")),
            "seed": checks.integer("protocol.seed", self.seed, 0, 2**32 - 1),
        }
        for name, value in clean.items():
            object.__setattr__(self, name, value)
        if self.sampling == "balanced" and self.samples % 2:
            raise ProbeError(
                f"protocol.samples={self.samples} is odd; the balanced protocol needs an even count, "
                "half inside the region and half outside."
            )
        if self.cells > MAX_CELLS or self.cells * self.samples > MAX_STIMULI:
            raise ProbeError(
                f"{self.cells} cells of {self.samples} samples is past the limit of {MAX_CELLS:,} cells and "
                f"{MAX_STIMULI:,} samples in all. Use fewer hues, chromas or samples."
            )

    @property
    def cells(self) -> int:
        return len(self.chromas) * len(self.hues)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "Protocol":
        checks.known_keys("protocol setting", values, [field.name for field in fields(cls)])
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "hues": list(self.hues), "chromas": list(self.chromas)}
