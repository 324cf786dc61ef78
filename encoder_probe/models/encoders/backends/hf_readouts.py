"""From a transformers model and its image processor to an encoder."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from encoder_probe.models.encoders.backends import hf_inputs, hf_towers
from encoder_probe.models.encoders.base import Encoder, TextTower, refusing_size
from encoder_probe.models.options import TEXT_READOUT

Readout = Callable[[Any, dict[str, Any]], Tensor]  # takes the model, and its arguments


def _classifier_input(model: Any, inputs: dict[str, Any]) -> Tensor:
    seen: list[Tensor] = []
    last = [module for module in model.classifier.modules() if isinstance(module, nn.Linear)][-1]
    with last.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        model(**inputs)
    return seen[0]


def _image_features(model: Any, inputs: dict[str, Any]) -> Tensor:
    output = model.get_image_features(**inputs)
    return output if isinstance(output, Tensor) else output.pooler_output


def _projected_class_token(model: Any, inputs: dict[str, Any]) -> Tensor:
    """Read BLIP's retrieval model as its own contrastive score does."""
    return model.vision_proj(model.vision_model(**inputs).last_hidden_state[:, 0])


def _token_mean(model: Any, inputs: dict[str, Any]) -> Tensor:
    hidden = model(**inputs).last_hidden_state
    return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)


def _last_layer(model: Any, inputs: dict[str, Any]) -> Tensor:
    tower = getattr(model, "vision_model", model.base_model)
    if not inputs.keys() & inspect.signature(tower.forward).parameters:  # it is only the stack of layers
        tower = model
    output = tower(**inputs)
    hidden = output.last_hidden_state
    if (order := output.get("ids_restore")) is not None:  # MAE shuffles its patches, even when it hides none
        return torch.cat([hidden[:, :1], hidden[:, 1:].take_along_dim(order[..., None], dim=1)], dim=1)
    if model.config.model_type == "dinov3_convnext":  # it puts their pooled mean before its places
        return hidden[:, 1:]
    return hidden


def _choose_readout(model: Any, inputs: dict[str, Any]) -> tuple[str, Readout]:
    if hasattr(model, "get_image_features"):
        return "projected image embedding", _image_features
    if hasattr(model, "vision_proj"):
        return "projected image embedding", _projected_class_token
    if any(isinstance(m, nn.Linear) for m in getattr(model, "classifier", nn.Identity()).modules()):
        return "pooled pre-classifier features", _classifier_input
    with torch.no_grad():
        output = model(**inputs)
    if output.get("image_embeds") is not None:
        return "projected image embedding", lambda m, given: m(**given).image_embeds
    if output.get("pooler_output") is not None:
        return "pooler output", lambda m, given: m(**given).pooler_output.flatten(1)
    if any("cls_token" in name for name, _ in model.named_parameters()):
        return "class token", lambda m, given: m(**given).last_hidden_state[:, 0]
    return "mean of the last hidden state", _token_mean


def adapt(model: Any, processor: Any, side: int | None = None, text: TextTower | None = None) -> Encoder:
    """Adapt it, at `side` if that is not the processor's. A timm model in transformers' wrapper needs no processor."""
    if hasattr(model, "timm_model"):
        from encoder_probe.models.encoders.backends import timm_backend

        model.timm_model.pretrained_cfg = model.timm_model.pretrained_cfg | (model.config.pretrained_cfg or {})
        return timm_backend.adapt(model.timm_model)
    if hf_towers.has_tower(model):
        return hf_towers.adapt(model, processor)
    if hasattr(model, "get_image_features") and hasattr(model, "text_model") and not text:
        model.text_model = None
    usual, inputs = hf_inputs.of_model(model, processor, is_resized=bool(side))
    normalise = usual.resized((side, side)) if side else usual
    with refusing_size(normalise.size) if side else nullcontext():
        name, read = _choose_readout(model.eval(), inputs(normalise(torch.zeros(1, 3, *normalise.size))))

    def readout(model: Any, images: Tensor) -> Tensor:
        return read(model, inputs(images))

    def last_layer(model: Any, images: Tensor) -> Tensor:
        return _last_layer(model, inputs(images))

    if text:
        image_part = partial(adapt, model, processor, side)
        return Encoder(model, normalise, TEXT_READOUT, readout, last_layer, text=text, image_part=image_part)
    return Encoder(model, normalise, name, readout, last_layer)
