"""`python:MODULE:FACTORY`: the user's own module, from N×3×H×W sRGB in [0, 1] to N×D."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from encoder_probe.errors import ProbeError, describe, did_you_mean
from encoder_probe.models.encoders.base import Encoder, PatchRenderer
from encoder_probe.models.options import EncoderOptions

_CHECKPOINTS = (".pt", ".pth", ".bin", ".ckpt", ".npy", ".npz", ".pkl")
_opened: list[Path] = []


def _note_checkpoint(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and str(arguments[0]).endswith(_CHECKPOINTS):
        _opened.append(Path(str(arguments[0])).absolute())


# Seeing which checkpoint a factory reads lets a later run notice that it was overwritten.
sys.addaudithook(_note_checkpoint)


def locate(name: str) -> tuple[Callable[[], object], list[Path]]:
    module_name, _, factory_name = name.partition(":")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise ProbeError(
            f"Cannot import {module_name} ({describe(error)}). It must be in the current folder or on PYTHONPATH."
        ) from error
    factory = getattr(module, factory_name, None)
    if not callable(factory):
        raise ProbeError(f"{module_name} has no factory {factory_name!r}.{did_you_mean(factory_name, dir(module))}")
    source = getattr(module, "__file__", None)
    return factory, [Path(source)] if source else []


def adapt(model: object, input_size: int | None = None) -> Encoder:
    if not isinstance(model, nn.Module):
        raise ProbeError(f"An encoder must be a torch.nn.Module, not {type(model).__name__}.")
    render = PatchRenderer.normalising((input_size or 224,) * 2)
    dtypes = {parameter.dtype for parameter in model.parameters()}
    if dtypes & {torch.float16, torch.bfloat16}:
        raise ProbeError("The module has half-precision weights. Call .float() on it, and set precision instead.")
    # A user's module is owed a plain tensor, and its weights stay as they are laid out.
    encoder = Encoder(model, render, "module output", flat_maps=False)
    if dtypes == {torch.float64}:
        encoder.readout_fn = lambda module, images: module(images.double())
    return encoder


def load(name: str, options: EncoderOptions) -> Encoder:
    _opened.clear()
    # Seeded, so that a factory with random parts builds the same model when a run resumes.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        factory, sources = locate(name)
        torch.default_generator.manual_seed(0)
        encoder = adapt(factory(), options.input_size)
    encoder.sources = sources + sorted(set(_opened))
    return encoder
