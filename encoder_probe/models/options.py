"""How a model is loaded and run."""

from typing import Annotated

from pydantic import BeforeValidator, StrictBool

from encoder_probe.settings import Settings, choice, whole

CENTRED = ("fp16", "bf16")
PLAIN = ("fp16_plain", "bf16_plain")
_AUTO = BeforeValidator(lambda value: None if value == "auto" else value)


class ModelOptions(Settings):
    device: Annotated[str, choice(("auto", "cpu", "cuda")), "or cpu, cuda"] = "auto"
    precision: Annotated[
        str, choice(("auto", "fp32", *CENTRED, *PLAIN)), "or fp32; fp16, bf16 (centred); fp16_plain, bf16_plain"
    ] = "auto"
    batch_size: Annotated[int | None, whole(1, 65_536), _AUTO] = "auto"  # type: ignore[assignment]
    trust_remote_code: StrictBool = False


class EncoderOptions(ModelOptions):
    input_size: Annotated[int | None, whole(1, 4096), _AUTO, "for python: and diffusers:"] = "auto"  # type: ignore[assignment]
