"""`diffusers:ID_OR_FOLDER`: an image VAE, by itself or in a pipeline's `vae` folder."""

import json
from pathlib import Path
from typing import Any

import diffusers
import torch
from torch import Tensor

from encoder_probe.errors import ProbeError
from encoder_probe.models import hub
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import EncoderOptions

_CONFIGS = ("vae/config.json", "config.json")
_WEIGHTS = [
    f"{place}diffusion_pytorch_model{suffix}"
    for place in ("vae/", "")
    for suffix in (".safetensors", ".safetensors.index.json", ".bin")
]


def locate(name: str) -> hub.Snapshot:
    return hub.locate(name, _WEIGHTS, [_CONFIGS])


def _latent_mean(model: Any, images: Tensor) -> Tensor:
    output = model.encode(images)
    return output.latent_dist.mean if hasattr(output, "latent_dist") else output[0]  # or it is deterministic


def adapt(model: Any, input_size: int | None = None) -> Encoder:
    model.decoder = None
    size = input_size or model.config.get("sample_size") or 224
    normalise = Normalisation.of((size, size) if isinstance(size, int) else size, (0.5,) * 3, (0.5,) * 3)
    return Encoder(model, normalise, "latent mean, flattened", lambda m, x: _latent_mean(m, x).flatten(1), _latent_mean)


def _class_and_config(name: str, folder: Path) -> tuple[Any, dict[str, Any]]:
    config = json.loads((folder / "config.json").read_text())
    class_name = config.get("_class_name", "")
    model_class = getattr(diffusers, class_name, None)
    if model_class is None or not hasattr(model_class, "encode"):
        raise ProbeError(f"{name} holds {class_name or 'a model'}, which is not a diffusers autoencoder.")
    return model_class, config


def load(name: str, options: EncoderOptions) -> Encoder:
    snapshot = locate(name)
    folder = snapshot.weights.parent
    model_class, _ = _class_and_config(name, folder)
    model, info = model_class.from_pretrained(folder, output_loading_info=True, low_cpu_mem_usage=False)
    hub.refuse_random_weights(key for key in info["missing_keys"] if not key.startswith("decoder."))
    return adapt(model.to(torch.float32), options.input_size).found_at(snapshot)


def locate_untrained(name: str) -> hub.Snapshot:
    return hub.locate(name, _CONFIGS)


def load_untrained(name: str, options: EncoderOptions) -> Encoder:
    snapshot = locate_untrained(name)
    model_class, config = _class_and_config(name, snapshot.weights.parent)
    return adapt(model_class.from_config(config), options.input_size).found_at(snapshot)
