"""Recognises a user's module that comes straight from a library.

Such a model expects normalised pixels and gives logits, so it is read as its own backend would read it.
"""

from copy import deepcopy
from typing import Any

from torch import nn

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.private import without_compiling

_LIBRARIES = ("timm", "torchvision", "transformers", "open_clip", "diffusers")
_WRAPPERS = ("DataParallel", "DistributedDataParallel", "AveragedModel", "ModelEmaV2", "ModelEmaV3")
_WRAPPING_ADVICE = "To have it run as it is, wrap it in a module of your own."


def _library(model: nn.Module) -> str:
    """Name the library of its `forward`, so that a subclass with one of its own counts as the user's."""
    defining_class = next(base for base in type(model).__mro__ if "forward" in vars(base))
    return defining_class.__module__.partition(".")[0]


def _unwrapped(model: Any) -> Any:
    if type(model).__name__ in _WRAPPERS:
        return _unwrapped(model.module)
    inner = without_compiling(model)
    return model if inner is model else _unwrapped(inner)


def _is_whole(library: str, model: Any) -> bool:
    if library == "torchvision":
        from encoder_probe.models.encoders.backends import torchvision_models

        return torchvision_models.is_classifier(model)
    if library == "open_clip":
        return hasattr(model, "visual") or hasattr(model, "preprocess_cfg")
    if library == "timm":
        return hasattr(model, "forward_features") and bool(getattr(model, "pretrained_cfg", None))
    if library == "diffusers":
        return hasattr(model, "encode")
    return hasattr(model, "name_or_path")


def _adapt(library: str, model: Any, options: EncoderOptions) -> Encoder:
    if library == "timm":
        from encoder_probe.models.encoders.backends import timm_backend

        return timm_backend.resized(timm_backend.adapt(model), options.input_size)
    if library == "torchvision":
        from encoder_probe.models.encoders.backends import torchvision_models

        return torchvision_models.adapt(model, options.input_size)
    if library == "open_clip":
        from encoder_probe.models.encoders.backends import open_clip_backend

        return open_clip_backend.adapt(model)
    if library == "diffusers":
        from encoder_probe.models.encoders.backends import diffusers_backend

        return diffusers_backend.adapt(model, options)
    from encoder_probe.models.encoders.backends import hf_backend

    return hf_backend.adapt_loaded(model, options)


def recognise(module: nn.Module, options: EncoderOptions) -> Encoder | None:
    """Make an encoder from a copy of `module`. Give None if the module is the user's own code."""
    model = _unwrapped(module)
    has_adapter = _library(model) == "peft"
    base = model.get_base_model() if has_adapter else model
    library = _library(base)
    class_name = type(base).__name__
    if library not in _LIBRARIES:
        return None
    if not _is_whole(library, base):
        raise ProbeError(
            f"This {class_name} is not a whole image model of {library}'s, so its preprocessing is unknown. "
            "Give the whole model, or wrap this in a module of your own that normalises sRGB for it."
        )
    copy = deepcopy(model).float().cpu()
    if has_adapter:
        copy = copy.merge_and_unload()
    encoder = _adapt(library, copy, options)
    treatment = f"using its own normalisation and its {encoder.readout}"
    notice(f"This {class_name} is from {library}: {treatment}. {_WRAPPING_ADVICE}")
    return encoder
