"""A model's name, parsed."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

PIXELS = "baseline:pixels"
ROUND_TRIP_BASELINES = ("baseline:identity", "baseline:jpeg")
# The baselines that see whole images, each with the stages that take it.
IMAGE_BASELINES = {PIXELS: ("spatial", "search")} | dict.fromkeys(ROUND_TRIP_BASELINES, ("roundtrip",))
SHIPPED_MARK = " (shipped)"  # after the label of a row whose scores come with the package
READOUTS = ("default", "cls", "mean", "flatten")
UNTRAINED = re.compile(r"untrained(?::([0-9]{1,9}))?")


def size_mark(side: float) -> str:
    return f"+{side:.0f}px"


@dataclass(frozen=True)
class ModelSpec:
    source: str  # BACKEND:NAME as the user wrote it
    backend: str
    name: str
    # An encoder's variants. Each is empty for the default.
    weights: str = ""  # untrained, untrained:SEED, or a checkpoint's path
    readout: str = ""
    metric: str = ""
    given_label: str = ""
    input_size: int | None = None
    series: str = field(default="", compare=False)  # the training run that a checkpoint belongs to
    group: str = field(default="", compare=False)  # the condition that it is one run of
    compared_with: str = field(default="", compare=False)  # the label of its control
    pattern: str = field(default="", compare=False)  # that matched its checkpoint
    is_optional: bool = field(default=False, compare=False)  # a control that we added, which the model may not have
    module: Any = field(default=None, repr=False)  # one that was handed over in Python

    @classmethod
    def parse(cls, text: object) -> "ModelSpec":
        backend, _, name = str(text).partition(":")
        return cls(str(text), backend, name)

    @property
    def label(self) -> str:
        """Name the model's files and its row in a cube."""
        marks = (("@", self.weights), ("+", self.readout), ("+", self.metric))
        return self.given_label or self.source + "".join(mark + value for mark, value in marks if value)

    @property
    def is_baseline(self) -> bool:
        return self.backend == "baseline"

    @property
    def untrained_seed(self) -> int | None:
        """Give the seed, or None for trained weights."""
        match = UNTRAINED.fullmatch(self.weights)
        return int(match[1] or 0) if match else None

    @property
    def checkpoint(self) -> str:
        return self.weights if self.untrained_seed is None else ""

    def control(self, *, is_shared: bool = False) -> "ModelSpec":
        """Make its untrained control, which is named after its label unless rows of its architecture share it."""
        label = f"{self.given_label}@untrained" if self.given_label and not is_shared else ""
        return replace(self.pretrained(), weights="untrained", given_label=label, is_optional=True)

    def with_size_in_label(self) -> "ModelSpec":
        """Tell it from the same model at another size."""
        mark = size_mark(self.input_size or 0)
        series = self.series + mark if self.series else ""
        return replace(self, given_label=self.label + mark, series=series)

    def pretrained(self) -> "ModelSpec":
        return replace(self, weights="", given_label="", series="", pattern="", group="", compared_with="")

    @property
    def design(self) -> dict[str, str]:
        """Give its place in the study's design, as far as the user has said."""
        design = {"group": self.group, "control": self.compared_with}
        return {key: value for key, value in design.items() if value}

    def with_readout(self, readout: str) -> "ModelSpec":
        """Change its readout, which shows in a given label too."""
        stem = self.given_label.removesuffix(f"+{self.readout}")
        readout = "" if readout == "default" else readout
        return replace(self, readout=readout, given_label=f"{stem}+{readout}" if stem and readout else stem)
