"""From a transformers model and its image processor to an encoder."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from encoder_probe.models.encoders.backends import hf_inputs, hf_towers
from encoder_probe.models.encoders.backends.features import input_of, mean_over_positions
from encoder_probe.models.encoders.base import Encoder, TextTower, refusing_size
from encoder_probe.models.options import TEXT_READOUT

Readout = Callable[[Any, dict[str, Any]], Tensor]  # takes the model, and its arguments


def _classifier_layers(model: Any) -> list[nn.Linear]:
    classifier = getattr(model, "classifier", nn.Identity())
    return [module for module in classifier.modules() if isinstance(module, nn.Linear)]


def _classifier_input(model: Any, inputs: dict[str, Any]) -> Tensor:
    last = _classifier_layers(model)[-1]
    return input_of(last, lambda: model(**inputs))


def _image_features(model: Any, inputs: dict[str, Any]) -> Tensor:
    output = model.get_image_features(**inputs)
    return output if isinstance(output, Tensor) else output.pooler_output


def _projected_class_token(model: Any, inputs: dict[str, Any]) -> Tensor:
    """Read BLIP's retrieval model as its own contrastive score does."""
    return model.vision_proj(model.vision_model(**inputs).last_hidden_state[:, 0])


def _image_embeds(model: Any, inputs: dict[str, Any]) -> Tensor:
    return model(**inputs).image_embeds


def _pooler_output(model: Any, inputs: dict[str, Any]) -> Tensor:
    return model(**inputs).pooler_output.flatten(1)


def _class_token(model: Any, inputs: dict[str, Any]) -> Tensor:
    return model(**inputs).last_hidden_state[:, 0]


def _token_mean(model: Any, inputs: dict[str, Any]) -> Tensor:
    return mean_over_positions(model(**inputs).last_hidden_state)


def _last_layer(model: Any, inputs: dict[str, Any]) -> Tensor:
    tower = getattr(model, "vision_model", model.base_model)
    takes_pixels = inputs.keys() & inspect.signature(tower.forward).parameters
    if not takes_pixels:  # then it is only the stack of layers
        tower = model
    output = tower(**inputs)
    hidden = output.last_hidden_state
    order = output.get("ids_restore")
    if order is not None:  # MAE shuffles its patches, even when it hides none
        patches = hidden[:, 1:].take_along_dim(order[..., None], dim=1)
        return torch.cat([hidden[:, :1], patches], dim=1)
    if model.config.model_type == "dinov3_convnext":  # its first token is the mean of the others
        return hidden[:, 1:]
    return hidden


def _choose_readout(model: Any, inputs: dict[str, Any]) -> tuple[str, Readout]:
    if hasattr(model, "get_image_features"):
        return "projected image embedding", _image_features
    if hasattr(model, "vision_proj"):
        return "projected image embedding", _projected_class_token
    if _classifier_layers(model):
        return "pooled pre-classifier features", _classifier_input
    with torch.no_grad():
        output = model(**inputs)
    if output.get("image_embeds") is not None:
        return "projected image embedding", _image_embeds
    if output.get("pooler_output") is not None:
        return "pooler output", _pooler_output
    if any("cls_token" in name for name, _ in model.named_parameters()):
        return "class token", _class_token
    return "mean of the last hidden state", _token_mean


def adapt(model: Any, processor: Any, side: int | None = None, text: TextTower | None = None) -> Encoder:
    """Make an encoder. `side` overrides the processor's size. A wrapped timm model needs no processor."""
    if hasattr(model, "timm_model"):
        from encoder_probe.models.encoders.backends import timm_backend

        model.timm_model.pretrained_cfg = model.timm_model.pretrained_cfg | (model.config.pretrained_cfg or {})
        return timm_backend.adapt(model.timm_model)
    if hf_towers.has_tower(model):
        return hf_towers.adapt(model, processor)
    if hasattr(model, "get_image_features") and hasattr(model, "text_model") and not text:
        model.text_model = None
    normalise, inputs = hf_inputs.of_model(model, processor, is_resized=bool(side))
    if side:
        normalise = normalise.resized((side, side))
    with refusing_size(normalise.size) if side else nullcontext():
        black = normalise(torch.zeros(1, 3, *normalise.size))
        name, read = _choose_readout(model.eval(), inputs(black))

    def readout(model: Any, images: Tensor) -> Tensor:
        return read(model, inputs(images))

    def last_layer(model: Any, images: Tensor) -> Tensor:
        return _last_layer(model, inputs(images))

    if text:
        image_part = partial(adapt, model, processor, side)
        return Encoder(model, normalise, TEXT_READOUT, readout, last_layer, text=text, image_part=image_part)
    return Encoder(model, normalise, name, readout, last_layer)
