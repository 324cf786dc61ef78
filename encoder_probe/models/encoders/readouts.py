"""Changes what an encoder gives as its embedding: a readout of its last layer, or the image that it gives back."""

import re
from dataclasses import replace

import torch
from torch import Tensor, nn

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.caller import set_mode
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.options import ROUND_TRIP_READOUT

_CLASS_TOKEN = r"cls_token\d*|class_token|class_embedding"
_LEADING_TOKENS = rf"{_CLASS_TOKEN}|(reg|register|dist|distillation|storage)_tokens?"


def _count_tokens(model: nn.Module, pattern: str, width: int) -> int:
    """Count the learned tokens of this width whose names match `pattern`."""
    count = 0
    for path, parameter in model.named_parameters():
        name = path.rpartition(".")[2]
        if re.fullmatch(pattern, name) and parameter.shape[-1] == width:
            count += parameter.numel() // width
    return count


def _last_layer_shape(encoder: Encoder, refusal: str) -> torch.Size:
    """Run one image, and give the shape of the last layer: 1×tokens×C or 1×C×H×W. An error opens with `refusal`."""
    try:
        with torch.no_grad():
            device = next(encoder.model.parameters(), torch.empty(0)).device
            pixels = encoder.normalise(torch.zeros(1, 3, *encoder.size)).to(device)
            features = encoder.last_layer(set_mode(encoder.model, training=False), pixels)
    except Exception as error:
        raise ProbeError(f"{refusal}: its last layer cannot be read ({describe(error)}).") from error
    if not isinstance(features, Tensor) or features.ndim not in (3, 4) or len(features) != 1:
        got = tuple(features.shape) if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise ProbeError(f"{refusal}: for one image its last layer gives {got}, and not N×tokens×C or N×C×H×W.")
    return features.shape


def with_readout(encoder: Encoder, readout: str) -> Encoder:
    """Read its last layer as `readout` says: cls, mean or flatten."""
    refusal = f"It has no readout={readout}"
    shape = _last_layer_shape(encoder, refusal)
    has_tokens = len(shape) == 3
    width = shape[-1]
    leading_tokens = _count_tokens(encoder.model, _LEADING_TOKENS, width) if has_tokens else 0
    if readout == "cls":
        # In the user's own module, we take their word that the first token is a class token.
        has_class_token = has_tokens and (encoder.is_users_own or _count_tokens(encoder.model, _CLASS_TOKEN, width))
        if not has_class_token:
            raise ProbeError(f"{refusal}, since it has no class token. Use readout=mean or readout=flatten.")
    if readout == "mean" and leading_tokens >= shape[1]:
        raise ProbeError(f"{refusal}, since its last layer has no patch tokens. Use readout=cls.")
    last_layer = encoder.last_layer

    def read(model: nn.Module, images: Tensor) -> Tensor:
        features = last_layer(model, images)
        if readout == "cls":
            return features[:, 0]
        if readout == "mean" and has_tokens:
            return features[:, leading_tokens:].mean(dim=1)
        if readout == "mean":
            return features.mean(dim=(2, 3))
        return features.reshape(len(features), -1)

    return replace(encoder, readout_fn=read)


def with_image_as_embedding(encoder: Encoder) -> Encoder:
    """Flatten the image that an autoencoder gives back, and use that as its embedding."""
    round_trip = encoder.readout_fn

    def flattened(model: nn.Module, images: Tensor) -> Tensor:
        output = round_trip(model, images)
        if isinstance(output, Tensor) and output.shape == images.shape and output.is_floating_point():
            return output.flatten(1)
        got = f"{tuple(output.shape)} of {output.dtype}" if isinstance(output, Tensor) else type(output).__name__
        message = f"It must give back float images of the shape {tuple(images.shape)}, not {got}."
        if encoder.readout == ROUND_TRIP_READOUT:
            message += " Choose an input_size that its downsampling divides."
        raise ProbeError(message)

    return replace(encoder, readout_fn=flattened, euclidean=True, flat_maps=False)
