"""What an encoder asks of a machine. The roster's counts ship in conf/demands.yaml, so they need no model."""

from functools import cache
from importlib import resources

import yaml

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import counting, registry
from encoder_probe.models.encoders.counting import Demand
from encoder_probe.models.options import EncoderOptions


class _WithDecoder(EncoderOptions):
    needed_part = "decoder"


@cache
def shipped() -> dict[str, Demand]:
    text = (resources.files("encoder_probe.conf") / "demands.yaml").read_text(encoding="utf-8")
    return {name: Demand(**counts) for name, counts in yaml.safe_load(text).items()}


@cache
def _counted(source: str, options: EncoderOptions) -> Demand | None:
    try:
        encoder = counting.hollow(registry.parse(source), options)
        return counting.count(encoder)
    except Exception:  # its config may not be cached, or its pass may depend on values; the run reports real faults
        return None


def demand_of(model: ModelSpec, options: EncoderOptions) -> Demand | None:
    """Look it up or count it, offline. It is None for the user's own code, and for what cannot be counted."""
    if model.backend in registry.USERS_OWN:
        return None
    needs_decoder = options.needed_part == "decoder"
    if model.source in shipped() and not model.input_size and not needs_decoder:
        return shipped()[model.source]
    options_class = _WithDecoder if needs_decoder else EncoderOptions
    return _counted(model.source, options_class(input_size=registry.input_size(model)))
