"""Makes an encoder of a torchvision classifier that the user has built."""

from typing import Any

import torchvision
from torch import Tensor, nn

from encoder_probe.color.spaces import IMAGENET
from encoder_probe.models.encoders.backends.features import input_of
from encoder_probe.models.encoders.base import Encoder, Normalisation

_HEADS = ("fc", "classifier", "heads", "head")
_PUBLISHED_CLASSES = 1000


def _classifier_names() -> list[str]:
    return torchvision.models.list_models(torchvision.models)


def _head(model: nn.Module) -> Any:
    for name in _HEADS:
        if hasattr(model, name):
            return getattr(model, name)
    return None


def is_classifier(model: nn.Module) -> bool:
    defined_in = {model_class.__module__ for model_class in type(model).__mro__}
    builders = map(torchvision.models.get_model_builder, _classifier_names())
    return any(builder.__module__ in defined_in for builder in builders) and _head(model) is not None


def _last_of_head(model: nn.Module) -> Any:
    layers = [module for module in _head(model).modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else None


def _features(model: nn.Module, images: Tensor) -> Tensor:
    last = _last_of_head(model)
    if last is None:  # the user has taken the head off
        return model(images)
    features = input_of(last, lambda: model(images))
    return features.mean(dim=(2, 3)) if features.ndim == 4 else features


def _last_layer(model: Any, images: Tensor) -> Tensor:
    if hasattr(model, "class_token"):
        tokens = input_of(model.encoder.ln, lambda: model(images))
        return model.encoder.ln(tokens)
    return input_of(model.avgpool, lambda: model(images))


def _published_transform(model: nn.Module) -> Any:
    """Find it by the count of parameters, since a model does not record the name that it was built under."""
    count = sum(parameter.numel() for parameter in model.parameters())
    last = _last_of_head(model)
    if isinstance(last, nn.Linear):  # count as if it still had the published head
        count += (last.in_features + 1) * (_PUBLISHED_CLASSES - last.out_features)
    for name in _classifier_names():
        weights = torchvision.models.get_model_weights(name).DEFAULT
        if weights.meta["num_params"] == count:
            return weights.transforms()
    return None


def adapt(model: nn.Module, side: int | None) -> Encoder:
    transform = _published_transform(model)
    if transform:
        mean, std = transform.mean, transform.std
        usual_side = transform.crop_size[0]
    else:
        mean, std = IMAGENET
        usual_side = 299 if type(model).__name__ == "Inception3" else 224
    side = getattr(model, "image_size", None) or side or usual_side
    normalise = Normalisation.of((side, side), mean, std)
    return Encoder(model, normalise, "pooled pre-classifier features", _features, _last_layer)
