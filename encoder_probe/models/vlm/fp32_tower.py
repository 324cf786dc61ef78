"""Keeps a half-precision VLM's pixels and vision tower in fp32, since rounding there swamps a small colour step."""

from typing import Any

import torch

from encoder_probe.models.private import tree_map_only


def _cast(values: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.to(dtype) if each.is_floating_point() else each, values)


def vision_tower(model: Any) -> Any:
    """Give it, or None where the model has none apart from its language model."""
    tower = model.get_encoder(modality="image")
    return None if tower in (model, model.base_model) else tower


def keep_tower_in_fp32(model: Any, half: torch.dtype) -> bool:
    """Convert the tower. Return False where the model has none."""
    if (tower := vision_tower(model)) is None:
        return False
    tower.float()
    tower.register_forward_pre_hook(lambda _, *inputs: _cast(inputs, torch.float32), with_kwargs=True)
    tower.register_forward_hook(lambda _, __, output: _cast(output, half))
    return True
