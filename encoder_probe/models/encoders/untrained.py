"""What an untrained control needs besides its library's initialisation."""

import re

import torch
from torch import Tensor, nn

_SCALE = re.compile(r"weight|gain|alpha|(gamma|lambda|ls)[_\d]*|(?!logit)\w*scale[_\d]*(parameter)?|\w+_gain")
_NO_SCALES = (nn.PReLU, nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding)  # whose `weight` is no scale


def _is_scale(module: nn.Module, name: str, values: Tensor) -> bool:
    if not _SCALE.fullmatch(name):
        return False
    if name == "weight" and isinstance(module, _NO_SCALES):
        return False
    return values.squeeze().ndim <= 1 and values.numel() > 0


@torch.no_grad()
def start_scales_at_one(model: nn.Module) -> int:
    """Raise the scales that start at or near zero, and count them.

    Libraries switch residual branches off that way, to ease training. An untrained model would then not use them.
    """
    raised = 0
    for module in model.modules():
        for name, values in module.named_parameters(recurse=False):
            if _is_scale(module, name, values) and 0 <= values.min() == values.max() < 1:
                values.fill_(1)
                raised += 1
    return raised
