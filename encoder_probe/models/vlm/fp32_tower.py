"""Keeps a half-precision VLM's pixels and vision tower in fp32, since rounding there swamps a small colour step."""

from typing import Any

import torch

from encoder_probe.models.private import tree_map_only


def _cast(values: Any, dtype: torch.dtype) -> Any:
    def cast_floats(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return tree_map_only(torch.Tensor, cast_floats, values)


def vision_tower(model: Any) -> Any:
    """Return the model's vision tower, or None if it has none apart from its language model."""
    tower = model.get_encoder(modality="image")
    return None if tower in (model, model.base_model) else tower


def keep_tower_in_fp32(model: Any, half: torch.dtype) -> bool:
    """Run the tower in fp32, and round its output to `half`. Return False if the model has no tower."""
    tower = vision_tower(model)
    if tower is None:
        return False
    tower.float()
    tower.register_forward_pre_hook(lambda _, *inputs: _cast(inputs, torch.float32), with_kwargs=True)
    tower.register_forward_hook(lambda _, __, output: _cast(output, half))
    return True
