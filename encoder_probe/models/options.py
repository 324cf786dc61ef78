"""How a model is loaded and run."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, StrictBool

from encoder_probe.model_spec import READOUTS, UNTRAINED, ModelSpec
from encoder_probe.settings import Settings, as_list, choice, whole

CENTRED = ("fp16", "bf16")
PLAIN = ("fp16_plain", "bf16_plain")
OWN_MODULE_SIZE = 224
OWN_MODULE_READOUT = "module output"
EXPORTED_READOUT = "exported module output"
TEXT_READOUT = "projected image and text embeddings"
ROUND_TRIP_READOUT = "decoded latent mean"
VAE_READOUT = "latent mean, flattened"
_AUTO = BeforeValidator(lambda value: None if value == "auto" else value)


def _weights_name(value: object) -> str:
    """Give "" for the pretrained weights. "pretrained" and "untrained" may be in any case; a path keeps its case."""
    text = "" if value is None else str(value)
    if text.lower() == "pretrained":
        return ""
    if UNTRAINED.fullmatch(text.lower()):
        return text.lower()
    return text


def _weights(value: object) -> tuple[str, ...]:
    items = [None] if value is None else as_list(value)
    return tuple(_weights_name(item) for item in items)


class ModelOptions(Settings):
    device: Annotated[str, choice(("auto", "cpu", "cuda")), "or cpu, cuda"] = "auto"
    precision: Annotated[
        str, choice(("auto", "fp32", *CENTRED, *PLAIN)), "or fp32; fp16, bf16 (centred); fp16_plain, bf16_plain"
    ] = "auto"
    batch_size: Annotated[int | None, whole(1, 65_536), _AUTO] = "auto"  # type: ignore[assignment]
    trust_remote_code: Annotated[StrictBool, "run a model's own code, and unpickle a checkpoint in full"] = False
    weights: Annotated[
        tuple[str, ...] | None,
        BeforeValidator(_weights),
        "null is pretrained; or untrained, untrained:SEED, a checkpoint, or a quoted pattern of them",
    ] = None


class EncoderOptions(ModelOptions):
    needed_part: ClassVar[Literal["", "text", "decoder"]] = ""  # what the stage needs besides the image encoder

    input_size: Annotated[int | None, whole(1, 4096), _AUTO, "the side of the images; auto is the model's own"] = "auto"  # type: ignore[assignment]
    readout: Annotated[str, choice(READOUTS), "or cls, mean, flatten"] = "default"
    metric: Annotated[str, choice(("cosine", "euclidean")), "or euclidean"] = "cosine"

    def variants_of(self, model: ModelSpec) -> list[ModelSpec]:
        """Make a variant of the model for each of `weights`. A baseline has no variants."""
        if model.is_baseline:
            return [model]
        readout = "" if self.readout == "default" else self.readout
        metric = "" if self.metric == "cosine" else self.metric
        variant = replace(model, readout=readout, metric=metric, input_size=self.input_size)
        return [replace(variant, weights=weights) for weights in self.weights or [""]]
