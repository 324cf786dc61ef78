"""`python:MODULE:FACTORY`: the user's own module, from N×3×H×W sRGB in [0, 1] to N×D."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from encoder_probe.errors import NoUntrained, ProbeError, UnknownModel
from encoder_probe.imports import import_named
from encoder_probe.models.caller import is_exported, set_mode
from encoder_probe.models.encoders.backends import text_towers
from encoder_probe.models.encoders.backends.library_modules import recognise
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import EXPORTED_READOUT, OWN_MODULE_READOUT, OWN_MODULE_SIZE, EncoderOptions
from encoder_probe.source_hash import package_of, source_hash

_INITIALISERS = ("reset_parameters", "_reset_parameters", "init_weights")  # torch's two, and timm's


def _fixed_shape(module: Any) -> list[int | None]:
    """Read the shape of its first input, with None for an axis that is free."""
    example = next(iter(module.graph.find_nodes(op="placeholder"))).meta["val"]
    return [side if isinstance(side, int) else None for side in example.shape]


def _in_batches_of(size: int, forward: Callable[[nn.Module, Tensor], Tensor]) -> Callable[[nn.Module, Tensor], Tensor]:
    def run(model: nn.Module, images: Tensor) -> Tensor:
        padded = torch.cat([images, images[-1:].expand(-len(images) % size, *images.shape[1:])])
        return torch.cat([forward(model, batch) for batch in padded.split(size)])[: len(images)]

    return run


def fitted(encoder: Encoder, input_size: int | None) -> Encoder:
    """Fit the user's own encoder to its exported part, if it has one."""
    if (part := next(filter(is_exported, encoder.model.modules()), None)) is None:
        return encoder
    batch, *_, height, width = [*_fixed_shape(part), None, None][:4]
    if part is encoder.model and height and width:
        if input_size not in (None, max(height, width)):
            raise ProbeError(f"It was exported for images of {height}×{width} px. Leave out input_size.")
        encoder = replace(encoder, readout=EXPORTED_READOUT).at_size((height, width))
    forward = _in_batches_of(batch, encoder.readout_fn) if batch else encoder.readout_fn
    return replace(encoder, readout_fn=forward, last_layer=forward)


def locate(name: str) -> Callable[[], object]:
    if not callable(factory := import_named(name, "factory")):
        raise UnknownModel(f"python:{name} is no factory: it cannot be called.")
    return factory


def adapt(model: nn.Module, input_size: int | None = None) -> Encoder:
    normalise = Normalisation.of((input_size or OWN_MODULE_SIZE,) * 2)
    dtypes = {parameter.dtype for parameter in model.parameters()}
    if dtypes & {torch.float16, torch.bfloat16}:
        raise ProbeError("The module has half-precision weights. Call .float() on it, and set precision instead.")
    # A user's module is owed a plain tensor, and its weights stay as they are laid out.
    encoder = Encoder(model, normalise, OWN_MODULE_READOUT, flat_maps=False)
    if dtypes == {torch.float64}:
        encoder.readout_fn = encoder.last_layer = lambda module, images: module(images.double())
    return encoder


def from_module(model: object, options: EncoderOptions, factory: Callable[[], object] | None = None) -> Encoder:
    model = model.module() if type(model).__name__ == "ExportedProgram" else model  # type: ignore[attr-defined]
    if not isinstance(model, nn.Module):
        raise ProbeError(f"An encoder must be a torch.nn.Module, not {type(model).__name__}.")
    if encoder := recognise(model, options):
        return encoder
    encoder = fitted(adapt(model, options.input_size), options.input_size)
    if options.needed_part == "text" and hasattr(model, "encode_text"):
        encoder.text = text_towers.OF_OWN_MODULE
    package = package_of(getattr(factory, "__module__", ""))
    if digest := source_hash([*map(type, model.modules()), factory], package):
        encoder.facts["source_sha256"] = digest
    return encoder


def load(name: str, options: EncoderOptions) -> Encoder:
    """Call the factory with a seed, so that one with random parts builds the same model when a run resumes."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        factory = locate(name)
        torch.default_generator.manual_seed(0)
        return from_module(factory(), options, factory)


def _initialise(module: nn.Module) -> None:
    for method in filter(callable, (getattr(module, name, None) for name in _INITIALISERS)):
        if all(each.default is not each.empty for each in inspect.signature(method).parameters.values()):
            method()


def untrained(encoder: Encoder) -> Encoder:
    """Make a copy, with each layer initialised again by its own method. No trained number may be left."""
    model = set_mode(deepcopy(encoder.model).cpu(), training=True)
    if not encoder.parameters:
        raise NoUntrained("It has no parameters, so it has no untrained form.")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.fill_(torch.nan)
        model.apply(_initialise)
    if left := [name for name, parameter in model.named_parameters() if parameter.isnan().any()]:
        raise NoUntrained(
            f"It has no untrained form, since nothing initialises {', '.join(left[:3])}{', …' * (len(left) > 3)}. "
            "Give the module that owns it a reset_parameters method."
        )
    return replace(encoder, model=model, leftovers=[])
