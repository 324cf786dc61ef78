"""`python:MODULE:FACTORY`: the user's own module, from N×3×H×W sRGB in [0, 1] to N×D."""

import importlib
import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import nn

from encoder_probe.errors import NoUntrained, ProbeError, UnknownModel, describe, did_you_mean
from encoder_probe.models.encoders import exported
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.library_modules import recognise
from encoder_probe.models.module_state import set_mode
from encoder_probe.models.options import OWN_MODULE_READOUT, OWN_MODULE_SIZE, EncoderOptions

_INITIALISERS = ("reset_parameters", "_reset_parameters", "init_weights")  # torch's two, and timm's


def locate(name: str) -> Callable[[], object]:
    module_name, _, factory_name = name.partition(":")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        raise (UnknownModel if is_absent else ProbeError)(
            f"Cannot import {module_name} ({describe(error)}). It must be in the current folder or on PYTHONPATH."
        ) from error
    factory = getattr(module, factory_name, None)
    if not callable(factory):
        raise UnknownModel(f"{module_name} has no factory {factory_name!r}.{did_you_mean(factory_name, dir(module))}")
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


def from_module(model: object, options: EncoderOptions) -> Encoder:
    model = model.module() if type(model).__name__ == "ExportedProgram" else model  # type: ignore[attr-defined]
    if not isinstance(model, nn.Module):
        raise ProbeError(f"An encoder must be a torch.nn.Module, not {type(model).__name__}.")
    return recognise(model, options) or exported.fitted(adapt(model, options.input_size), options.input_size)


def load(name: str, options: EncoderOptions) -> Encoder:
    """The factory is seeded, so that one with random parts builds the same model when a run resumes."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        factory = locate(name)
        torch.default_generator.manual_seed(0)
        return from_module(factory(), options)


def _initialise(module: nn.Module) -> None:
    for method in filter(callable, (getattr(module, name, None) for name in _INITIALISERS)):
        if all(each.default is not each.empty for each in inspect.signature(method).parameters.values()):
            method()


def untrained(encoder: Encoder) -> Encoder:
    """A copy, with each layer initialised again by its own method. No trained number may be left."""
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
