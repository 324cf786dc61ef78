"""How a model is loaded and run."""

import re
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator, StrictBool

from encoder_probe.errors import did_you_mean
from encoder_probe.model_spec import ModelSpec
from encoder_probe.settings import Settings, choice, whole

CENTRED = ("fp16", "bf16")
PLAIN = ("fp16_plain", "bf16_plain")
READOUTS = ("default", "cls", "mean", "flatten")
_AUTO = BeforeValidator(lambda value: None if value == "auto" else value)


def _weights(value: object) -> str | None:
    text = str(value).lower()
    if value is None or text == "pretrained":
        return None
    if not re.fullmatch(r"untrained(:[0-9]{1,9})?", text):
        hint = did_you_mean(text, ("untrained", "pretrained"))
        raise ValueError(f"={value} is not pretrained, untrained or untrained:SEED, with a whole number.{hint}")
    return text


class ModelOptions(Settings):
    device: Annotated[str, choice(("auto", "cpu", "cuda")), "or cpu, cuda"] = "auto"
    precision: Annotated[
        str, choice(("auto", "fp32", *CENTRED, *PLAIN)), "or fp32; fp16, bf16 (centred); fp16_plain, bf16_plain"
    ] = "auto"
    batch_size: Annotated[int | None, whole(1, 65_536), _AUTO] = "auto"  # type: ignore[assignment]
    trust_remote_code: StrictBool = False


class EncoderOptions(ModelOptions):
    input_size: Annotated[int | None, whole(1, 4096), _AUTO, "for python: and diffusers:"] = "auto"  # type: ignore[assignment]
    weights: Annotated[str | None, BeforeValidator(_weights), "null is pretrained; or untrained, untrained:SEED"] = None
    readout: Annotated[str, choice(READOUTS), "or cls, mean, flatten"] = "default"
    metric: Annotated[str, choice(("cosine", "euclidean")), "or euclidean"] = "cosine"

    def variant_of(self, model: ModelSpec) -> ModelSpec:
        """A baseline has no variants."""
        readout, metric = self.readout.removeprefix("default"), self.metric.removeprefix("cosine")
        return (
            model if model.is_baseline else replace(model, weights=self.weights or "", readout=readout, metric=metric)
        )
