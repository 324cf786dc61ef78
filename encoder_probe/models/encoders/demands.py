"""What an encoder asks of a machine. The roster's counts ship in conf/demands.yaml, so they need no model."""

from dataclasses import dataclass
from functools import cache
from importlib import resources

import yaml

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import EncoderOptions


@dataclass(frozen=True)
class Demand:
    """Counted from the architecture, for images that are not flat. The times are lower bounds for an A100."""

    file_mb: float  # its published weights in fp32, with the parts that we drop
    weights_mb: float  # of the part that is run
    batch: int  # the automatic size on a GPU
    image_mb: float  # the peak of the activations, for each image of a batch
    gflop: float  # for an image
    fp32_ms: float  # for an image
    centred_ms: float  # for an image, in centred half precision


@cache
def shipped() -> dict[str, Demand]:
    text = (resources.files("encoder_probe.conf") / "demands.yaml").read_text(encoding="utf-8")
    return {name: Demand(**counts) for name, counts in yaml.safe_load(text).items()}


@cache
def _counted(source: str, options: EncoderOptions) -> Demand | None:
    from encoder_probe.models.encoders import counting

    try:
        return counting.count(counting.hollow(registry.parse(source), options))
    except Exception:  # its config may not be cached, or its pass may depend on values; the run tells of real faults
        return None


def demand_of(model: ModelSpec, options: EncoderOptions) -> Demand | None:
    """Look it up or count it, offline. It is None for the user's own code, and for what cannot be counted."""
    if model.backend in registry.USERS_OWN:
        return None
    if model.source in shipped() and not model.input_size and options.keeps != "decoder":
        return shipped()[model.source]
    kind = _WithDecoder if options.keeps == "decoder" else EncoderOptions
    return _counted(model.source, kind(input_size=registry.input_size(model)))


class _WithDecoder(EncoderOptions):
    keeps = "decoder"
