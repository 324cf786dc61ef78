"""A model's name, parsed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelSpec:
    label: str  # BACKEND:NAME as the user wrote it, which names the model's files and its row in a cube
    backend: str
    name: str

    @classmethod
    def parse(cls, text: object) -> "ModelSpec":
        backend, _, name = str(text).partition(":")
        return cls(str(text), backend, name)

    @property
    def is_baseline(self) -> bool:
        return self.backend == "baseline"
