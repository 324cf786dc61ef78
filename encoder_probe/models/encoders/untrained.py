"""What an untrained control needs besides its library's initialisation."""

import re

import torch
from torch import nn

_SCALE = re.compile(r"weight|gain|alpha|(gamma|lambda|ls)[_\d]*|(?!logit)\w*scale[_\d]*(parameter)?|\w+_gain")
_NO_SCALES = (nn.PReLU, nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding)


@torch.no_grad()
def start_scales_at_one(model: nn.Module) -> int:
    """Raise the scales that start at or near zero, and count them.

    Libraries switch residual branches off that way, to ease training. An untrained model would then not use them.
    """
    raised = 0
    for module in model.modules():
        for name, values in module.named_parameters(recurse=False):
            is_layers_own = name == "weight" and isinstance(module, _NO_SCALES)
            is_scale = _SCALE.fullmatch(name) and not is_layers_own and values.squeeze().ndim <= 1 and values.numel()
            if is_scale and 0 <= values.min() == values.max() < 1:
                values.fill_(1)
                raised += 1
    return raised
