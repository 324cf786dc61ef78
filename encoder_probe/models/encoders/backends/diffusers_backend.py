"""`diffusers:ID_OR_FOLDER`: an image VAE, by itself or in a pipeline's `vae` folder."""

import inspect
import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import torch
from torch import Tensor

from encoder_probe.color.spaces import IMAGENET
from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.options import ROUND_TRIP_READOUT, VAE_READOUT, EncoderOptions
from encoder_probe.models.private import (
    diffusers_from_single_file,
    diffusers_keeps_parts_in_fp32,
    diffusers_renamed,
    memory_of,
)
from encoder_probe.models.weights import files, hub
from encoder_probe.models.weights.checkpoint_files import Checkpoint
from encoder_probe.models.weights.tensor_loading import after_from_pretrained
from encoder_probe.models.weights.tensor_names import tails, unwrapped

_CONFIGS = ("vae/config.json", "config.json")
_WEIGHTS = [*(f"vae/{name}" for name in files.DIFFUSERS_WEIGHTS), *files.DIFFUSERS_WEIGHTS]
_FROM_0_TO_1 = ((0, 0, 0), (1, 1, 1))  # mean and deviation
_FROM_MINUS_1_TO_1 = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
# The mean and deviation of the classes that do not take pixels from -1 to 1.
_INPUTS = {
    "AutoencoderRAE": _FROM_0_TO_1,
    "PaellaVQModel": _FROM_0_TO_1,
    "AutoencoderKLMiniMaxH3": IMAGENET,
    "AutoencoderKLMiniMaxH3Image": IMAGENET,
    "AutoencoderKLPH3Image": IMAGENET,
    "AutoencoderKLPImageOSS": IMAGENET,
}
_USUAL_SIDE = 224
_DECODER = re.compile(r"(^|\.)decoder\.")
_OF_THE_AUTOENCODER = re.compile(r"(first_stage_model\.|vae\.)?(encoder|decoder)\.")  # in a file with other models too


def locate(name: str) -> hub.Snapshot:
    configs = _CONFIGS if Path(name, "vae").is_dir() else _CONFIGS[::-1]
    return hub.locate(name, _WEIGHTS, [configs])


def _latent_mean(model: Any, images: Tensor) -> Tensor:
    output = model.encode(images)
    if hasattr(output, "latent_dist"):
        return output.latent_dist.mean
    return output[0]  # of a deterministic model


def _of_one_frame(model: Any, images: Tensor) -> Tensor:
    """Add the axis of frames that a video VAE takes."""
    return _latent_mean(model, images[:, :, None])[:, :, 0]


def _mean_and_std(model: Any) -> tuple[Sequence[float], Sequence[float]]:
    if model.config.get("lookup_from_codebook"):  # aMUSEd's VQModel
        return _FROM_0_TO_1
    for model_class in type(model).__mro__:
        if model_class.__name__ in _INPUTS:
            return _INPUTS[model_class.__name__]
    return _FROM_MINUS_1_TO_1


def _decoded(model: Any, latents: Tensor) -> Tensor:
    """Decode each row as one image, quantised if the model has a codebook, and with no added noise."""
    arguments: dict[str, Any] = {"num_frames": 1, "force_not_quantize": False}
    if model.config.get("timestep_conditioning"):
        arguments["temb"] = latents.new_zeros(len(latents))
    parameters = inspect.signature(model.decode).parameters
    accepted = {key: value for key, value in arguments.items() if key in parameters}
    return model.decode(latents, **accepted)[0]


def _round_trip(normalise: Normalisation, *, is_video: bool) -> Callable[[Any, Tensor], Tensor]:
    """Make the function from N×3×H×W normalised pixels, through the model, to N×3×H×W sRGB. It does not clip."""

    def run(model: Any, images: Tensor) -> Tensor:
        if is_video:
            clips = _decoded(model, _latent_mean(model, images[:, :, None]))
            decoded = clips[:, :, -1]
        else:
            decoded = _decoded(model, _latent_mean(model, images))
        scale = normalise.matrix.diag().float()[:, None, None]
        offset = normalise.offset.float()[:, None, None]
        return (decoded - offset.to(images.device)) / scale.to(images.device)

    return run


def _from_original_layout(model: Any, checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Convert a checkpoint from the single-file layout of ComfyUI and A1111, if that matches more of the model."""
    model_names = set(model.state_dict())
    saved = {unwrapped(key).removeprefix("state_dict."): tensor for key, tensor in checkpoint.tensors.items()}
    converted = {}
    with suppress(KeyError):  # it lacks a tensor of that layout
        converted = diffusers_from_single_file(model, saved)
    saved_tails = {tail for key in saved for tail in tails(key)}
    if len(model_names & converted.keys()) <= len(model_names & saved_tails):
        return checkpoint.tensors
    converted_storages = set(map(memory_of, converted.values()))
    for key, tensor in saved.items():
        if _OF_THE_AUTOENCODER.match(key) and memory_of(tensor) not in converted_storages:
            raise ProbeError(f"{checkpoint.path} has {key}, for which this architecture has no place.")
    return converted


def _converted(model: Any, keeps_decoder: bool, checkpoint: Checkpoint) -> Checkpoint:
    tensors = diffusers_renamed(model, _from_original_layout(model, checkpoint))
    if not keeps_decoder:
        tensors = {key: tensor for key, tensor in tensors.items() if not _DECODER.search(key)}
    return replace(checkpoint, tensors=tensors)


def _usual_size(model: Any) -> Any:
    """Give the size in its config, or else the usual side rounded up to a whole number of latents."""
    compression = getattr(model, "spatial_compression_ratio", 1)
    configured = model.config.get("encoder_input_size") or model.config.get("sample_size")
    return configured or math.ceil(_USUAL_SIDE / compression) * compression


def adapt(model: Any, options: EncoderOptions) -> Encoder:
    encoder_part = getattr(model, "encoder", model)
    is_video = any(isinstance(module, torch.nn.Conv3d) for module in encoder_part.modules())
    size = options.input_size or _usual_size(model)
    if isinstance(size, int):
        size = (size, size)
    normalise = Normalisation.of(size, *_mean_and_std(model))
    keeps_decoder = options.needed_part == "decoder"
    convert = partial(_converted, model, keeps_decoder)
    if keeps_decoder:
        round_trip = _round_trip(normalise, is_video=is_video)
        image_part = partial(adapt, model, EncoderOptions(input_size=options.input_size))
        return Encoder(model, normalise, ROUND_TRIP_READOUT, round_trip, image_part=image_part, convert=convert)
    model.decoder = torch.nn.Identity()
    latents = _of_one_frame if is_video else _latent_mean

    def flattened(model: Any, images: Tensor) -> Tensor:
        return latents(model, images).flatten(1)

    return Encoder(model, normalise, VAE_READOUT, flattened, latents, convert=convert)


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
    model, info = model_class.from_pretrained(
        folder,
        variant=files.variant(snapshot.weights),
        use_safetensors=".safetensors" in snapshot.weights.name,
        output_loading_info=True,
        low_cpu_mem_usage=diffusers_keeps_parts_in_fp32(model_class),  # such a class refuses to load otherwise
    )
    leftovers = after_from_pretrained(model.float(), snapshot.weights, info)
    return replace(adapt(model, options), leftovers=[leftovers]).found_at(snapshot)


def locate_untrained(name: str) -> hub.Snapshot:
    return hub.locate(name, _CONFIGS)


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    folder = locate_untrained(name).weights.parent
    if stated and stated.checkpoint.path.name in files.DIFFUSERS_WEIGHTS:
        checkpoint_folder = stated.checkpoint.path.parent
        if (checkpoint_folder / "config.json").is_file():
            folder = checkpoint_folder
    model_class, config = _class_and_config(name, folder)
    return adapt(model_class.from_config(config), options)
