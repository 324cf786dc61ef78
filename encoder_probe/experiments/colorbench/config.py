"""The settings of `stage=colorbench`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.vlm_base.config import VlmSettings
from encoder_probe.settings import Many, Seed, Settings, UserPath, choice, whole
from encoder_probe.stimuli.colorbench.families import BLOCK, CHOICES, FAMILIES


class ColorBenchOptions(Settings):
    seed: Annotated[Seed, "0 gives the published colours"] = 0
    size: Annotated[int, whole(1, 100 * BLOCK), f"a multiple of {BLOCK}"] = BLOCK
    families: Annotated[Many[Annotated[str, choice(FAMILIES)]] | None, "a list; null is all twelve"] = None
    manifest: Annotated[UserPath | None, "a folder in the original format, to ask exactly its questions"] = None

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.size % BLOCK:
            raise ProbeError(
                f"colorbench.size must be a multiple of {BLOCK} to stay balanced. To ask fewer, set limit."
            )
        if self.manifest and (self.seed, self.size) != (0, BLOCK):
            raise ProbeError("colorbench.manifest fixes the questions; leave out colorbench.seed and .size.")
        return self

    @property
    def manifest_file(self) -> Path | None:
        return self.manifest / "manifest.json" if self.manifest and self.manifest.is_dir() else self.manifest


class ColorBenchSettings(VlmSettings):
    experiment = "encoder_probe.experiments.colorbench.experiment:ColorBenchExperiment"
    usual_mode, usual_detail = "constrained", "high"  # as in the published runs

    colorbench: ColorBenchOptions = Field(default_factory=ColorBenchOptions)

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.generation.mode == "options" and (numeric := set(self.colorbench.families or ()) - set(CHOICES)):
            raise ProbeError(f"generation.mode=options is for choices, and {min(numeric)} asks for numbers.")
        return self

    @property
    def families(self) -> tuple[str, ...]:
        return self.colorbench.families or (tuple(CHOICES) if self.generation.mode == "options" else FAMILIES)

    def shared(self) -> dict[str, Any]:
        if not (path := self.colorbench.manifest_file):
            return self.colorbench.model_dump(exclude={"families"})
        from encoder_probe.stimuli.colorbench.manifest import fingerprint, read_entries

        entries = read_entries(path)
        if not set(self.families) & {entry["family"] for entry in entries}:
            raise ProbeError(f"{path} has no question in colorbench.families.")
        return {"seed": None, "size": len(entries), "manifest": fingerprint(entries)}

    def selection(self) -> dict[str, Any]:
        return super().selection() | {"colorbench.families": self.colorbench.families}
