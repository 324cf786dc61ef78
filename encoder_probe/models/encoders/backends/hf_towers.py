"""The image encoders inside larger transformers models: a VLM's vision tower, and Segment Anything's encoder."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.encoders.backends.features import mean_over_positions
from encoder_probe.models.encoders.base import Encoder, Normalisation

BLIP_RETRIEVAL = "BlipForImageTextRetrieval"
_OPEN_SIDE = 448  # for a tower that takes any size; a whole number of patches for all the usual ones


def is_vlm(config: Any) -> bool:
    """Tell a VLM from a model such as BLIP, which has an image embedding of its own."""
    has_embedding = config.model_type == "blip-2" or config.architectures in (["BlipModel"], [BLIP_RETRIEVAL])
    return config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and not has_embedding


def shrink_language_model(config: Any) -> None:
    """Shrink the language model, which is never run, and in fp32 would take far more memory than the tower."""
    text_config = config.get_text_config()
    if text_config is not config:
        text_config.num_hidden_layers = 1


def has_tower(model: Any) -> bool:
    return hasattr(model, "config") and (is_vlm(model.config) or hasattr(model, "prompt_encoder"))


def _last_layer(tower: Any, images: Tensor) -> Tensor:
    output = tower(pixel_values=images)
    hidden = output.fpn_hidden_states[-1] if output.get("fpn_hidden_states") else output.last_hidden_state
    if hidden.ndim == 3:  # Pixtral joins the tokens of the whole batch
        return hidden.reshape(len(images), -1, hidden.shape[2])
    return hidden


def _tower(model: Any) -> Any:
    """Find the tower by the names that transformers knows, or else as the innermost model that takes pixels."""
    tower = model.get_encoder(modality="image")
    if tower is not model:
        return tower
    taking_pixels = [module for module in model.modules() if getattr(module, "main_input_name", "") == "pixel_values"]
    return taking_pixels[-1] if taking_pixels else model


def _as_patches(images: Tensor, processor: Any) -> Tensor:
    """Cut N×3×H×W pixels as Qwen-VL and its relatives take them.

    That is one list of patches for the whole batch, block by block, with each patch repeated for every frame.
    """
    side = processor.patch_size
    block = processor.merge_size
    frames = processor.temporal_patch_size
    count, _, height, width = images.shape
    grid = images.reshape(count, 3, height // (block * side), block, side, width // (block * side), block, side)
    patches = grid.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, 3, 1, side, side)
    return patches.expand(-1, -1, frames, -1, -1).flatten(1)


def _patch_layer(processor: Any) -> Callable[[Any, Tensor], Tensor]:
    def last_layer(tower: Any, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        grid = [1, height // processor.patch_size, width // processor.patch_size]
        output = tower(_as_patches(images, processor), grid_thw=torch.tensor([grid] * count, device=images.device))
        return output.last_hidden_state.unflatten(0, (count, -1))

    return last_layer


def _normalisation(processor: Any, side: int) -> Normalisation:
    """Find the map that the processor applies to each tile of an image, and check it against the processor."""
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    normalise = Normalisation.of((side, side), np.broadcast_to(mean, 3).tolist(), np.broadcast_to(std, 3).tolist())

    def normalised(picture: np.ndarray) -> Tensor:
        return normalise(torch.from_numpy(picture).permute(2, 0, 1)[None] / 255)

    if hasattr(processor, "merge_size"):
        noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
        theirs = processor(images=[noise], do_resize=False, return_tensors="pt")["pixel_values"]
        ours = _as_patches(normalised(noise), processor)
    else:
        patch = np.full((side, side, 3), (51, 102, 204), dtype=np.uint8)
        pixels = processor(images=[patch], return_tensors="pt")["pixel_values"]
        theirs = pixels.flatten(0, -4)[0, :, 0, 0] if pixels.ndim > 3 else pixels
        ours = normalised(patch)[0, :, 0, 0]
    if theirs.shape != ours.shape or not torch.allclose(theirs.float(), ours, atol=1e-4):
        raise ProbeError(
            f"{type(processor).__name__} lays out images in a way that we cannot draw. Use a python: factory."
        )
    return normalise


def _tile_side(model: Any, tower: Any) -> int:
    config = getattr(model.config, "vision_config", None) or tower.config
    config = getattr(config, "backbone_config", None) or config
    return int(np.max(getattr(config, "image_size", _OPEN_SIDE)))


def adapt(model: Any, processor: Any) -> Encoder:
    """Adapt a tower, with the whole image as one tile at its own size."""
    tower = _tower(model)
    takes_patches = hasattr(processor, "merge_size")
    side = _OPEN_SIDE if takes_patches else _tile_side(model, tower)
    normalise = _normalisation(processor, side)
    last_layer = _patch_layer(processor) if takes_patches else _last_layer

    def mean(tower: Any, images: Tensor) -> Tensor:
        return mean_over_positions(last_layer(tower, images))

    encoder = Encoder(tower.eval(), normalise, "mean of the vision tower's last hidden state", mean, last_layer)
    try:
        with torch.no_grad():
            encoder(torch.zeros(2, 3, *encoder.size))
    except Exception as error:
        why = f"cannot be run on images alone ({describe(error)})"
        raise ProbeError(f"The vision tower of {type(model).__name__} {why}. Use a python: factory.") from error
    return encoder
