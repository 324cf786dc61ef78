"""A model's name, parsed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelSpec:
    source: str  # BACKEND:NAME as the user wrote it
    backend: str
    name: str
    # An encoder's variants. Each is empty for the default.
    weights: str = ""
    readout: str = ""
    metric: str = ""

    @classmethod
    def parse(cls, text: object) -> "ModelSpec":
        backend, _, name = str(text).partition(":")
        return cls(str(text), backend, name)

    @property
    def label(self) -> str:
        """Names the model's files and its row in a cube."""
        marks = (("@", self.weights), ("+", self.readout), ("+", self.metric))
        return self.source + "".join(mark + value for mark, value in marks if value)

    @property
    def is_baseline(self) -> bool:
        return self.backend == "baseline"

    @property
    def untrained_seed(self) -> int | None:
        """None for trained weights."""
        return int(self.weights.partition(":")[2] or 0) if self.weights else None
