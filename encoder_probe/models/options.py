"""How a model is loaded and run."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from encoder_probe import checks

CENTRED = ("fp16", "bf16")
PLAIN = ("fp16_plain", "bf16_plain")


@dataclass(frozen=True)
class EncoderOptions:
    device: str = "auto"
    precision: str = "auto"
    batch_size: int | None = None
    input_size: int | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "device": checks.one_of("device", self.device, ("auto", "cpu", "cuda")),
            "precision": checks.one_of("precision", self.precision, ("auto", "fp32", *CENTRED, *PLAIN)),
            "trust_remote_code": checks.flag("trust_remote_code", self.trust_remote_code),
        }
        for name, limit in (("batch_size", 65_536), ("input_size", 4096)):
            value = getattr(self, name)
            clean[name] = None if value in (None, "auto") else checks.integer(name, value, 1, limit)
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    @classmethod
    def pick(cls, settings: Mapping[str, Any]) -> "EncoderOptions":
        """From a mapping that may hold other settings too."""
        return cls(**{field.name: settings[field.name] for field in fields(cls) if field.name in settings})
