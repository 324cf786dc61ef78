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
    first_input = next(iter(module.graph.find_nodes(op="placeholder")))
    example = first_input.meta["val"]
    return [side if isinstance(side, int) else None for side in example.shape]


def _in_batches_of(size: int, forward: Callable[[nn.Module, Tensor], Tensor]) -> Callable[[nn.Module, Tensor], Tensor]:
    """Run a model that was exported for one batch size. The last batch is filled with copies of the last image."""

    def run(model: nn.Module, images: Tensor) -> Tensor:
        missing = -len(images) % size
        padded = torch.cat([images, images[-1:].expand(missing, *images.shape[1:])])
        outputs = [forward(model, batch) for batch in padded.split(size)]
        return torch.cat(outputs)[: len(images)]

    return run


def _fitted_to_export(encoder: Encoder, input_size: int | None) -> Encoder:
    """If the module or a part of it was exported, keep to the batch size and image size that the export fixed."""
    part = next(filter(is_exported, encoder.model.modules()), None)
    if part is None:
        return encoder
    shape = [*_fixed_shape(part), None, None][:4]  # an inner part's input may have fewer axes than an image
    batch = shape[0]
    height, width = shape[-2:]
    if part is encoder.model and height and width:
        if input_size not in (None, max(height, width)):
            raise ProbeError(f"It was exported for images of {height}×{width} px. Leave out input_size.")
        encoder = replace(encoder, readout=EXPORTED_READOUT).at_size((height, width))
    forward = _in_batches_of(batch, encoder.readout_fn) if batch else encoder.readout_fn
    return replace(encoder, readout_fn=forward, last_layer=forward)


def locate(name: str) -> Callable[[], object]:
    factory = import_named(name, "factory")
    if not callable(factory):
        raise UnknownModel(f"python:{name} is no factory: it cannot be called.")
    return factory


def adapt(model: nn.Module, input_size: int | None = None) -> Encoder:
    side = input_size or OWN_MODULE_SIZE
    normalise = Normalisation.of((side, side))
    dtypes = {parameter.dtype for parameter in model.parameters()}
    if dtypes & {torch.float16, torch.bfloat16}:
        raise ProbeError("The module has half-precision weights. Call .float() on it, and set precision instead.")
    # No flat maps: a user's module must get plain tensors, and its weights must keep their layout.
    encoder = Encoder(model, normalise, OWN_MODULE_READOUT, flat_maps=False)
    if dtypes == {torch.float64}:
        encoder.readout_fn = encoder.last_layer = lambda module, images: module(images.double())
    return encoder


def from_module(model: object, options: EncoderOptions, factory: Callable[[], object] | None = None) -> Encoder:
    if type(model).__name__ == "ExportedProgram":
        model = model.module()  # type: ignore[attr-defined]
    if not isinstance(model, nn.Module):
        raise ProbeError(f"An encoder must be a torch.nn.Module, not {type(model).__name__}.")
    if encoder := recognise(model, options):
        return encoder
    encoder = _fitted_to_export(adapt(model, options.input_size), options.input_size)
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
        torch.default_generator.manual_seed(0)  # again, since its module may draw numbers, but only when first imported
        return from_module(factory(), options, factory)


def _initialise(module: nn.Module) -> None:
    """Call each of its initialisers that needs no arguments."""
    for name in _INITIALISERS:
        method = getattr(module, name, None)
        if not callable(method):
            continue
        parameters = inspect.signature(method).parameters.values()
        if all(parameter.default is not parameter.empty for parameter in parameters):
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
    uninitialised = [name for name, parameter in model.named_parameters() if parameter.isnan().any()]
    if uninitialised:
        names = ", ".join(uninitialised[:3])
        if len(uninitialised) > 3:
            names += ", …"
        raise NoUntrained(
            f"It has no untrained form, since nothing initialises {names}. "
            "Give the module that owns it a reset_parameters method."
        )
    return replace(encoder, model=model, leftovers=[])
