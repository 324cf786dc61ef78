"""Gives an encoder a checkpoint's weights."""

from dataclasses import replace

import torch
from torch import nn

from encoder_probe.models.caller import set_mode
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.usage import used_tensors
from encoder_probe.models.weights.checkpoint_files import Checkpoint
from encoder_probe.models.weights.tensor_loading import copy_tensors


@torch.no_grad()
def load_checkpoint(encoder: Encoder, checkpoint: Checkpoint, wanted_set: str = "") -> Encoder:
    """Load in place. A parameter that the readout does not use and the file lacks becomes NaN, never random."""
    if encoder.convert:
        checkpoint = encoder.convert(checkpoint)
    used_ids = set(map(id, used_tensors(encoder)))
    set_mode(encoder.model, training=True)  # eval mode may have merged or cached the earlier weights
    leftovers = copy_tensors(encoder.model, checkpoint, used_ids, wanted_set)
    leftovers.refuse(used_ids)
    for name in leftovers.lacking:
        tensor = leftovers.names[name]
        if isinstance(tensor, nn.Parameter):
            tensor.fill_(torch.nan)
    set_mode(encoder.model, training=False)
    return replace(encoder, leftovers=[], facts=encoder.facts | {"weights_set": leftovers.weights_set})
