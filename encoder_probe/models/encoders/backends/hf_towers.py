"""The image encoders inside larger transformers models: a VLM's vision tower, and Segment Anything's encoder."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.encoders.base import Encoder, Normalisation

BLIP_RETRIEVAL = "BlipForImageTextRetrieval"
_OPEN_SIDE = 448  # for a tower that takes any size; a whole number of patches for all the usual ones


def is_vlm(config: Any) -> bool:
    """Tell a VLM from a model such as BLIP, which has an image embedding of its own."""
    has_embedding = config.model_type == "blip-2" or config.architectures in (["BlipModel"], [BLIP_RETRIEVAL])
    return config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and not has_embedding


def shrink_language_model(config: Any) -> None:
    """Shrink the language model, which is never run, and in fp32 would not fit the memory that its tower needs."""
    if (text := config.get_text_config()) is not config:
        text.num_hidden_layers = 1


def has_tower(model: Any) -> bool:
    return hasattr(model, "config") and (is_vlm(model.config) or hasattr(model, "prompt_encoder"))


def _last_layer(tower: Any, images: Tensor) -> Tensor:
    output = tower(pixel_values=images)
    hidden = output.fpn_hidden_states[-1] if output.get("fpn_hidden_states") else output.last_hidden_state
    return hidden.reshape(len(images), -1, hidden.shape[2]) if hidden.ndim == 3 else hidden  # Pixtral joins the batch


def _tower(model: Any) -> Any:
    """Find the tower by the names that transformers knows, or else as the innermost model that takes pixels."""
    if (tower := model.get_encoder(modality="image")) is not model:
        return tower
    return [model, *(each for each in model.modules() if getattr(each, "main_input_name", "") == "pixel_values")][-1]


def _as_patches(images: Tensor, processor: Any) -> Tensor:
    """Cut images as Qwen-VL and its relatives take them: one list for the batch, block by block, with
    frames doubled.
    """
    side, block, frames = processor.patch_size, processor.merge_size, processor.temporal_patch_size
    count, _, height, width = images.shape
    grid = images.reshape(count, 3, height // (block * side), block, side, width // (block * side), block, side)
    patches = grid.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, 3, 1, side, side)
    return patches.expand(-1, -1, frames, -1, -1).flatten(1)


def _patch_layer(processor: Any) -> Callable[[Any, Tensor], Tensor]:
    def last_layer(tower: Any, images: Tensor) -> Tensor:
        grid = [[1, *(side // processor.patch_size for side in images.shape[2:])]] * len(images)
        output = tower(_as_patches(images, processor), grid_thw=torch.tensor(grid, device=images.device))
        return output.last_hidden_state.unflatten(0, (len(images), -1))

    return last_layer


def _normalisation(processor: Any, side: int) -> Normalisation:
    """Find the map that the processor applies to each tile of an image, and check it against the processor."""
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    normalise = Normalisation.of((side, side), *(np.broadcast_to(each, 3).tolist() for each in (mean, std)))
    picture = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
    if hasattr(processor, "merge_size"):
        theirs = processor(images=[picture], do_resize=False, return_tensors="pt")["pixel_values"]
        ours = _as_patches(normalise(torch.from_numpy(picture).permute(2, 0, 1)[None] / 255), processor)
    else:
        picture[:] = (51, 102, 204)
        pixels = processor(images=[picture], return_tensors="pt")["pixel_values"]
        theirs = pixels.flatten(0, -4)[0, :, 0, 0] if pixels.ndim > 3 else pixels
        ours = normalise(torch.from_numpy(picture).permute(2, 0, 1)[None] / 255)[0, :, 0, 0]
    if theirs.shape != ours.shape or not torch.allclose(theirs.float(), ours, atol=1e-4):
        raise ProbeError(
            f"{type(processor).__name__} lays out images in a way that we cannot draw. Use a python: factory."
        )
    return normalise


def adapt(model: Any, processor: Any) -> Encoder:
    """Adapt a tower, with the whole image as one tile at its own size."""
    tower = _tower(model)
    takes_patches = hasattr(processor, "merge_size")
    config = getattr(model.config, "vision_config", None) or tower.config
    side = getattr(getattr(config, "backbone_config", None) or config, "image_size", _OPEN_SIDE)
    normalise = _normalisation(processor, _OPEN_SIDE if takes_patches else int(np.max(side)))
    last_layer = _patch_layer(processor) if takes_patches else _last_layer

    def mean(tower: Any, images: Tensor) -> Tensor:
        hidden = last_layer(tower, images)
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)

    encoder = Encoder(tower.eval(), normalise, "mean of the vision tower's last hidden state", mean, last_layer)
    try:
        with torch.no_grad():
            encoder(torch.zeros(2, 3, *encoder.size))
    except Exception as error:
        why = f"cannot be run on images alone ({describe(error)})"
        raise ProbeError(f"The vision tower of {type(model).__name__} {why}. Use a python: factory.") from error
    return encoder
