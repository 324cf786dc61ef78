"""A classifier straight from torchvision: its published preprocessing, and the features before its last layer."""

from typing import Any

import torchvision
from torch import Tensor, nn

from encoder_probe.models.encoders.base import Encoder, Normalisation

_HEADS = ("fc", "classifier", "heads", "head")
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLASSES = 1000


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
    count, last = sum(each.numel() for each in model.parameters()), _last_of_head(model)
    if isinstance(last, nn.Linear):
        count += (last.in_features + 1) * (_CLASSES - last.out_features)
    for name in torchvision.models.list_models(torchvision.models):
        if (weights := torchvision.models.get_model_weights(name).DEFAULT).meta["num_params"] == count:
            return weights.transforms()
    return None


def adapt(model: nn.Module, side: int | None) -> Encoder:
    transform = _published_transform(model)
    mean, std = (transform.mean, transform.std) if transform else _IMAGENET
    usual = transform.crop_size[0] if transform else 299 if type(model).__name__ == "Inception3" else 224
    side = getattr(model, "image_size", None) or side or usual
    normalise = Normalisation.of((side, side), mean, std)
    return Encoder(model, normalise, "pooled pre-classifier features", _features, _last_layer)
