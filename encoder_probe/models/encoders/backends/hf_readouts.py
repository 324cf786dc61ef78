"""From a transformers model and its image processor to an encoder."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.backends import hf_towers
from encoder_probe.models.encoders.base import Encoder, Normalisation, TextTower
from encoder_probe.models.options import TEXT_READOUT
from encoder_probe.stimuli.scenes import fill

Readout = Callable[[Any, Tensor], Tensor]


def _normalisation(processor: Any, config: Any) -> Normalisation:
    """Read the affine map off the processor itself: some flip channels or rescale in their own way."""
    side = getattr(getattr(config, "vision_config", config), "image_size", None)
    side = side if isinstance(side, int) else 224
    colors = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255], [51, 102, 204]], dtype=np.uint8)
    patches = [np.tile(color, (side, side, 1)) for color in colors]
    pixels = processor(images=patches, return_tensors="pt")["pixel_values"].double()
    if pixels.ndim == 4 and pixels.shape[:2] == (len(colors), 3):
        corner = pixels[:, :, 0, 0]
        matrix = corner[1:4] - corner[0]
        normalise = Normalisation(pixels.shape[2:], matrix, corner[0], is_diagonal=matrix.equal(matrix.diag().diag()))
        if torch.allclose(normalise(fill(torch.from_numpy(colors / 255), normalise.size)).double(), pixels, atol=1e-4):
            return normalise
    raise ProbeError(
        f"{type(processor).__name__} pads, tiles or normalises each image by itself, so a stimulus "
        "cannot be drawn for it directly. Wrap the model in a python: factory."
    )


def _classifier_input(model: Any, images: Tensor) -> Tensor:
    seen: list[Tensor] = []
    last = [module for module in model.classifier.modules() if isinstance(module, nn.Linear)][-1]
    with last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model(pixel_values=images)
    return seen[0]


def _image_features(model: Any, images: Tensor) -> Tensor:
    output = model.get_image_features(pixel_values=images)
    return output if isinstance(output, Tensor) else output.pooler_output


def _token_mean(model: Any, images: Tensor) -> Tensor:
    hidden = model(pixel_values=images).last_hidden_state
    return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)


def _last_layer(model: Any, images: Tensor) -> Tensor:
    output = getattr(model, "vision_model", model.base_model)(pixel_values=images)
    hidden = output.last_hidden_state
    if (order := output.get("ids_restore")) is not None:  # MAE shuffles its patches, even when it hides none
        return torch.cat([hidden[:, :1], hidden[:, 1:].take_along_dim(order[..., None], dim=1)], dim=1)
    return hidden


def _choose_readout(model: Any, images: Tensor) -> tuple[str, Readout]:
    if hasattr(model, "get_image_features"):
        return "projected image embedding", _image_features
    if any(isinstance(m, nn.Linear) for m in getattr(model, "classifier", nn.Identity()).modules()):
        return "pooled pre-classifier features", _classifier_input
    with torch.no_grad():
        output = model(pixel_values=images)
    if output.get("image_embeds") is not None:
        return "projected image embedding", lambda m, x: m(pixel_values=x).image_embeds
    if output.get("pooler_output") is not None:
        return "pooler output", lambda m, x: m(pixel_values=x).pooler_output.flatten(1)
    if any("cls_token" in name for name, _ in model.named_parameters()):
        return "class token", lambda m, x: m(pixel_values=x).last_hidden_state[:, 0]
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
    normalise = _normalisation(processor, model.config)
    normalise = normalise.resized((side, side)) if side else normalise
    readout, readout_fn = _choose_readout(model.eval(), normalise(torch.zeros(1, 3, *normalise.size)))
    return Encoder(model, normalise, TEXT_READOUT if text else readout, readout_fn, _last_layer, text=text)
