"""How a transformers model takes an image: its normalisation, and the arguments that hold the pixels."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Normalisation
from encoder_probe.stimuli.scenes import fill

Inputs = Callable[[Tensor], dict[str, Any]]  # from N×3×H×W normalised pixels to the model's arguments

_COLORS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255], [51, 102, 204]], dtype=np.uint8)


def takes_video(model: Any) -> bool:
    return model.main_input_name == "pixel_values_videos"


def vision_config(config: Any) -> Any:
    return getattr(config, "vision_config", config)


def _cannot_draw(processor: Any) -> ProbeError:
    return ProbeError(
        f"{type(processor).__name__} pads, tiles or normalises each image by itself, so a stimulus "
        "cannot be drawn for it directly. Wrap the model in a python: factory."
    )


def _affine_map(pixels: Tensor, processor: Any) -> Normalisation:
    """Infer the normalisation from the processor's output for `_COLORS`, since some flip channels or rescale oddly."""
    if pixels.ndim != 4 or pixels.shape[:2] != (len(_COLORS), 3):
        raise _cannot_draw(processor)
    corners = pixels.double()[:, :, 0, 0]
    black = corners[0]
    matrix = corners[1:4] - black  # from red, green and blue
    is_diagonal = matrix.equal(matrix.diag().diag())
    normalise = Normalisation(pixels.shape[2:], matrix, black, is_diagonal=is_diagonal)
    patches = fill(torch.from_numpy(_COLORS / 255), normalise.size)
    if not torch.allclose(normalise(patches), pixels.float(), atol=1e-4):
        raise _cannot_draw(processor)
    return normalise


def _flat_patches(side: int) -> list[np.ndarray]:
    return [np.tile(color, (side, side, 1)) for color in _COLORS]


def _as_image(may_resample: bool, built_for: object, images: Tensor) -> dict[str, Any]:
    if may_resample and images.shape[2:] != (built_for, built_for):
        return {"pixel_values": images, "interpolate_pos_encoding": True}
    return {"pixel_values": images}


def _as_still_clip(frames: int, images: Tensor) -> dict[str, Any]:
    return {"pixel_values_videos": torch.stack([images] * frames, dim=1), "skip_predictor": True}


def _as_patch_list(patch: int, images: Tensor) -> dict[str, Any]:
    """Cut the images as NaFlex takes them, with no padding."""
    count, _, height, width = images.shape
    rows = height // patch
    columns = width // patch
    patches = images.reshape(count, 3, rows, patch, columns, patch).permute(0, 2, 4, 3, 5, 1)
    return {
        "pixel_values": patches.reshape(count, rows * columns, -1),
        "pixel_attention_mask": torch.ones(count, rows * columns, dtype=torch.int32, device=images.device),
        "spatial_shapes": torch.tensor([[rows, columns]] * count),
    }


def of_model(model: Any, processor: Any, *, is_resized: bool) -> tuple[Normalisation, Inputs]:
    """Give the model's normalisation, and the function that makes its arguments.

    If it `is_resized`, its position embeddings are resampled where transformers can do that.
    """
    vision = vision_config(model.config)
    built_for = getattr(vision, "image_size", None)
    side = built_for if isinstance(built_for, int) else 224
    if takes_video(model):
        one_frame_clips = [patch[None] for patch in _flat_patches(side)]
        clips = processor(one_frame_clips, return_tensors="pt")["pixel_values_videos"]
        return _affine_map(clips[:, 0], processor), partial(_as_still_clip, vision.tubelet_size)
    if getattr(processor, "max_num_patches", None):
        grid = math.isqrt(processor.max_num_patches)
        side = grid * processor.patch_size
        patch_lists = processor(images=_flat_patches(side), return_tensors="pt")["pixel_values"]
        pixels = patch_lists[:, : grid**2].reshape(len(_COLORS), side, side, 3).permute(0, 3, 1, 2)
        return _affine_map(pixels, processor), partial(_as_patch_list, processor.patch_size)
    pixels = processor(images=_flat_patches(side), return_tensors="pt")["pixel_values"]
    tower = getattr(model, "vision_model", model)
    may_resample = is_resized and "interpolate_pos_encoding" in inspect.signature(tower.forward).parameters
    return _affine_map(pixels, processor), partial(_as_image, may_resample, built_for)
