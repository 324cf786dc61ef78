"""The settings of `stage=human`."""

import hashlib
from typing import Any

from pydantic import Field

from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.settings import Settings, UserPath


class HumanOptions(Settings):
    pairs: UserPath | None = Field(None, description="a CSV of your own colour pairs and judgements")

    def read_pairs(self) -> list[list[float]] | None:
        from encoder_probe.stimuli.pairs import read_own_pairs

        return read_own_pairs(self.pairs) if self.pairs else None


class HumanSettings(EncoderSettings):
    human: HumanOptions = Field(default_factory=HumanOptions)

    def shared(self) -> dict[str, Any]:
        own = self.human.pairs and self.human.read_pairs()
        return {"own_pairs": own and hashlib.sha256(repr(own).encode()).hexdigest()[:16]}
