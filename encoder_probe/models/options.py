"""How a model is loaded and run."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool

from encoder_probe.settings import Settings, choice, whole

CENTRED = ("fp16", "bf16")
PLAIN = ("fp16_plain", "bf16_plain")
_AUTO_IS_NONE = BeforeValidator(lambda value: None if value == "auto" else value)


class ModelOptions(Settings):
    device: Annotated[str, choice(("auto", "cpu", "cuda"))] = Field("auto", description="or cpu, cuda")
    precision: Annotated[str, choice(("auto", "fp32", *CENTRED, *PLAIN))] = Field(
        "auto", description="or fp32; fp16, bf16 (centred, for encoders); fp16_plain, bf16_plain"
    )
    batch_size: Annotated[Annotated[int, whole(1, 65_536)] | None, _AUTO_IS_NONE] = Field("auto", validate_default=True)
    trust_remote_code: StrictBool = False


class EncoderOptions(ModelOptions):
    input_size: Annotated[Annotated[int, whole(1, 4096)] | None, _AUTO_IS_NONE] = Field(
        "auto", description="image side, for python: and diffusers: encoders", validate_default=True
    )
