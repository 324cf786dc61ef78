"""`readout=cls|mean|flatten`: other ways from a model's last layer to an embedding."""

import re
from dataclasses import replace

import torch
from torch import Tensor, nn

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.module_state import set_mode

_CLASS_TOKEN = r"cls_token\d*|class_token|class_embedding"
_LEADING_TOKENS = rf"{_CLASS_TOKEN}|(reg|register|dist|distillation|storage)_tokens?"


def _count_tokens(model: nn.Module, names: str, width: int) -> int:
    """Of the learned tokens that the model puts before its patches."""
    found = (each for name, each in model.named_parameters() if re.fullmatch(names, name.rpartition(".")[2]))
    return sum(each.numel() // width for each in found if each.shape[-1] == width)


def with_readout(encoder: Encoder, readout: str, *, any_first_token: bool = False) -> Encoder:
    """`any_first_token` takes the user's word that the first token is a class token."""
    last_layer, lacks = encoder.last_layer, f"It has no readout={readout}"
    try:
        with torch.no_grad():
            device = next(encoder.model.parameters(), torch.empty(0)).device
            pixels = encoder.normalise(torch.zeros(1, 3, *encoder.size)).to(device)
            trial = last_layer(set_mode(encoder.model, training=False), pixels)
    except Exception as error:
        raise ProbeError(f"{lacks}: its last layer cannot be read ({describe(error)}).") from error
    if not isinstance(trial, Tensor) or trial.ndim not in (3, 4) or len(trial) != 1:
        got = tuple(trial.shape) if isinstance(trial, Tensor) else f"a {type(trial).__name__}"
        raise ProbeError(f"{lacks}: for one image its last layer gives {got}, and not N×tokens×C or N×C×H×W.")
    has_tokens, width = trial.ndim == 3, trial.shape[-1]
    leading = _count_tokens(encoder.model, _LEADING_TOKENS, width) if has_tokens else 0
    if readout == "cls" and not (has_tokens and (any_first_token or _count_tokens(encoder.model, _CLASS_TOKEN, width))):
        raise ProbeError(f"{lacks}, since it has no class token. Use readout=mean or readout=flatten.")
    if readout == "mean" and leading >= trial.shape[1]:
        raise ProbeError(f"{lacks}, since its last layer has no patch tokens. Use readout=cls.")

    def read(model: nn.Module, images: Tensor) -> Tensor:
        features = last_layer(model, images)
        if readout == "mean":
            return features[:, leading:].mean(dim=1) if has_tokens else features.mean(dim=(2, 3))
        return features[:, 0] if readout == "cls" else features.reshape(len(features), -1)

    return replace(encoder, readout_fn=read)
