"""A model straight from a library expects normalised pixels and gives logits. It is read as its name would be."""

from copy import deepcopy
from typing import Any

from torch import nn

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.options import EncoderOptions

_LIBRARIES = ("timm", "torchvision", "transformers", "open_clip", "diffusers")
_OWN_WRAPPER = "To have it run as it is, wrap it in a module of your own."


def _library(model: nn.Module) -> str:
    """By its `forward`, so that a subclass with one of its own counts as the user's."""
    return next(kind for kind in type(model).__mro__ if "forward" in vars(kind)).__module__.partition(".")[0]


def _inner(model: Any) -> Any:
    if type(model).__name__ in ("DataParallel", "DistributedDataParallel", "AveragedModel", "ModelEmaV2", "ModelEmaV3"):
        return _inner(model.module)
    return _inner(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _is_whole(library: str, model: Any) -> bool:
    if library == "torchvision":
        from encoder_probe.models.encoders import torchvision_models

        return torchvision_models.is_classifier(model)
    if library == "open_clip":
        return hasattr(model, "visual") or hasattr(model, "preprocess_cfg")
    if library == "timm":
        return hasattr(model, "forward_features") and bool(getattr(model, "pretrained_cfg", None))
    return hasattr(model, "encode" if library == "diffusers" else "name_or_path")


def _adapt(library: str, model: Any, options: EncoderOptions) -> Encoder:
    if library == "timm":
        from encoder_probe.models.encoders import timm_backend

        side = options.input_size
        return timm_backend.adapt(model).at_size((side, side) if side else None)
    if library == "torchvision":
        from encoder_probe.models.encoders import torchvision_models

        return torchvision_models.adapt(model, options.input_size)
    if library == "open_clip":
        from encoder_probe.models.encoders import open_clip_backend

        return open_clip_backend.adapt(model)
    if library == "diffusers":
        from encoder_probe.models.encoders import diffusers_backend

        return diffusers_backend.adapt(model, options.input_size)
    from encoder_probe.models.encoders import hf_backend

    return hf_backend.adapt_loaded(model, options)


def recognise(module: nn.Module, options: EncoderOptions) -> Encoder | None:
    """An encoder of a copy of `module`, or None where it is the user's own."""
    model = _inner(module)
    has_adapter = _library(model) == "peft"
    base = model.get_base_model() if has_adapter else model
    library, kind = _library(base), type(base).__name__
    if library not in _LIBRARIES:
        return None
    if not _is_whole(library, base):
        raise ProbeError(
            f"This {kind} is not a whole image model of {library}'s, so its preprocessing is unknown. "
            "Give the whole model, or wrap this in a module of your own that normalises sRGB for it."
        )
    copy = deepcopy(model).float().cpu()
    encoder = _adapt(library, copy.merge_and_unload() if has_adapter else copy, options)
    if options.input_size not in (None, max(encoder.size)):
        raise ProbeError(f"This {kind} has its own input size, {max(encoder.size)}. Leave out input_size.")
    say(
        f"This {kind} is from {library}: using its own normalisation and its {encoder.readout}. {_OWN_WRAPPER}",
        error=True,
    )
    return encoder
