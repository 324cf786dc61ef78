"""A model straight from a library expects normalised pixels and gives logits. It is read as its backend would."""

from copy import deepcopy
from typing import Any

import torchvision
from torch import Tensor, nn

from encoder_probe.color.spaces import IMAGENET
from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.private import without_compiling

_HEADS = ("fc", "classifier", "heads", "head")
_CLASSES = 1000

_LIBRARIES = ("timm", "torchvision", "transformers", "open_clip", "diffusers")
_OWN_WRAPPER = "To have it run as it is, wrap it in a module of your own."


def is_classifier(model: nn.Module) -> bool:
    families = {kind.__module__ for kind in type(model).__mro__}
    builders = map(torchvision.models.get_model_builder, torchvision.models.list_models(torchvision.models))
    return any(builder.__module__ in families for builder in builders) and _head(model) is not None


def _head(model: nn.Module) -> Any:
    return next((getattr(model, name) for name in _HEADS if hasattr(model, name)), None)


def _last_of_head(model: nn.Module) -> Any:
    layers = [each for each in _head(model).modules() if isinstance(each, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else None


def _input_of(layer: nn.Module, model: nn.Module, images: Tensor) -> Tensor:
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model(images)
    return seen[0]


def _features(model: nn.Module, images: Tensor) -> Tensor:
    if (last := _last_of_head(model)) is None:  # the user has taken it off
        return model(images)
    features = _input_of(last, model, images)
    return features.mean(dim=(2, 3)) if features.ndim == 4 else features


def _last_layer(model: Any, images: Tensor) -> Tensor:
    if hasattr(model, "class_token"):
        return model.encoder.ln(_input_of(model.encoder.ln, model, images))
    return _input_of(model.avgpool, model, images)


def _published_transform(model: nn.Module) -> Any:
    """Find it by the count of parameters, since a model does not record the name that it was built under."""
    count = sum(each.numel() for each in model.parameters())
    last = _last_of_head(model)
    if isinstance(last, nn.Linear):
        count += (last.in_features + 1) * (_CLASSES - last.out_features)
    for name in torchvision.models.list_models(torchvision.models):
        if (weights := torchvision.models.get_model_weights(name).DEFAULT).meta["num_params"] == count:
            return weights.transforms()
    return None


def adapt(model: nn.Module, side: int | None) -> Encoder:
    transform = _published_transform(model)
    mean, std = (transform.mean, transform.std) if transform else IMAGENET
    usual = transform.crop_size[0] if transform else 299 if type(model).__name__ == "Inception3" else 224
    side = getattr(model, "image_size", None) or side or usual
    normalise = Normalisation.of((side, side), mean, std)
    return Encoder(model, normalise, "pooled pre-classifier features", _features, _last_layer)


def _library(model: nn.Module) -> str:
    """Name the library of its `forward`, so that a subclass with one of its own counts as the user's."""
    return next(kind for kind in type(model).__mro__ if "forward" in vars(kind)).__module__.partition(".")[0]


def _inner(model: Any) -> Any:
    if type(model).__name__ in ("DataParallel", "DistributedDataParallel", "AveragedModel", "ModelEmaV2", "ModelEmaV3"):
        return _inner(model.module)
    inner = without_compiling(model)
    return model if inner is model else _inner(inner)


def _is_whole(library: str, model: Any) -> bool:
    if library == "torchvision":
        return is_classifier(model)
    if library == "open_clip":
        return hasattr(model, "visual") or hasattr(model, "preprocess_cfg")
    if library == "timm":
        return hasattr(model, "forward_features") and bool(getattr(model, "pretrained_cfg", None))
    return hasattr(model, "encode" if library == "diffusers" else "name_or_path")


def _adapt(library: str, model: Any, options: EncoderOptions) -> Encoder:
    if library == "timm":
        from encoder_probe.models.encoders.backends import timm_backend

        return timm_backend.resized(timm_backend.adapt(model), options.input_size)
    if library == "torchvision":
        return adapt(model, options.input_size)
    if library == "open_clip":
        from encoder_probe.models.encoders.backends import open_clip_backend

        return open_clip_backend.adapt(model)
    if library == "diffusers":
        from encoder_probe.models.encoders.backends import diffusers_backend

        return diffusers_backend.adapt(model, options)
    from encoder_probe.models.encoders.backends import hf_backend

    return hf_backend.adapt_loaded(model, options)


def recognise(module: nn.Module, options: EncoderOptions) -> Encoder | None:
    """Make an encoder of a copy of `module`, or None where it is the user's own."""
    model = _inner(module)
    has_adapter = _library(model) == "peft"
    base = model.get_base_model() if has_adapter else model
    library = _library(base)
    kind = type(base).__name__
    if library not in _LIBRARIES:
        return None
    if not _is_whole(library, base):
        raise ProbeError(
            f"This {kind} is not a whole image model of {library}'s, so its preprocessing is unknown. "
            "Give the whole model, or wrap this in a module of your own that normalises sRGB for it."
        )
    copy = deepcopy(model).float().cpu()
    encoder = _adapt(library, copy.merge_and_unload() if has_adapter else copy, options)
    notice(f"This {kind} is from {library}: using its own normalisation and its {encoder.readout}. {_OWN_WRAPPER}")
    return encoder
