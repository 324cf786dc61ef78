"""How a model is loaded and run."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, StrictBool

from encoder_probe.model_spec import READOUTS, UNTRAINED, ModelSpec
from encoder_probe.settings import Settings, as_list, choice, whole

CENTRED = ("fp16", "bf16")
PLAIN = ("fp16_plain", "bf16_plain")
OWN_MODULE_READOUT, OWN_MODULE_SIZE = "module output", 224
EXPORTED_READOUT = "exported module output"
TEXT_READOUT, ROUND_TRIP_READOUT = "projected image and text embeddings", "decoded latent mean"
VAE_READOUT = "latent mean, flattened"
_AUTO = BeforeValidator(lambda value: None if value == "auto" else value)


def _weights(value: object) -> tuple[str, ...]:
    """List the weights, with "" for the pretrained ones. Only the two words may be in any letter case."""
    texts = ["" if each is None else str(each) for each in as_list([value] if value is None else value)]
    lowered = (text.lower() if UNTRAINED.fullmatch(text.lower()) else text for text in texts)
    return tuple("" if text.lower() == "pretrained" else text for text in lowered)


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
        """Make one for each of `weights`. A baseline has no variants."""
        readout = "" if self.readout == "default" else self.readout
        metric = "" if self.metric == "cosine" else self.metric
        variant = replace(model, readout=readout, metric=metric, input_size=self.input_size)
        return [model] if model.is_baseline else [replace(variant, weights=each) for each in self.weights or [""]]
