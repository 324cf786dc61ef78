"""`diffusers:ID_OR_FOLDER`: an image VAE, by itself or in a pipeline's `vae` folder."""

import json
from typing import Any

import diffusers
import torch
from torch import Tensor

from encoder_probe.errors import ProbeError
from encoder_probe.models import hub
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import EncoderOptions

_WEIGHTS = [
    f"{place}diffusion_pytorch_model{suffix}"
    for place in ("vae/", "")
    for suffix in (".safetensors", ".safetensors.index.json", ".bin")
]


def locate(name: str) -> hub.Snapshot:
    return hub.locate(name, _WEIGHTS, [("vae/config.json", "config.json")])


def _latent_mean(model: Any, images: Tensor) -> Tensor:
    output = model.encode(images)
    if hasattr(output, "latent_dist"):
        return output.latent_dist.mean.flatten(1)
    return output[0].flatten(1)  # a deterministic autoencoder


def adapt(model: Any, input_size: int | None = None) -> Encoder:
    model.decoder = None
    size = input_size or model.config.get("sample_size") or 224
    normalise = Normalisation.of((size, size) if isinstance(size, int) else size, (0.5,) * 3, (0.5,) * 3)
    return Encoder(model, normalise, "latent mean, flattened", _latent_mean)


def load(name: str, options: EncoderOptions) -> Encoder:
    snapshot = locate(name)
    folder = snapshot.weights.parent
    class_name = json.loads((folder / "config.json").read_text()).get("_class_name", "")
    model_class = getattr(diffusers, class_name, None)
    if model_class is None or not hasattr(model_class, "encode"):
        raise ProbeError(f"{name} holds {class_name or 'a model'}, which is not a diffusers autoencoder.")
    model, info = model_class.from_pretrained(folder, output_loading_info=True, low_cpu_mem_usage=False)
    hub.refuse_random_weights(key for key in info["missing_keys"] if not key.startswith("decoder."))
    return adapt(model.to(torch.float32), options.input_size).found_at(snapshot)
