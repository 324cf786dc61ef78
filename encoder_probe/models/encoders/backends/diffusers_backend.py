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
from encoder_probe.models.weights.checkpoint_files import Checkpoint, tails, unwrapped
from encoder_probe.models.weights.tensor_loading import after_from_pretrained

_CONFIGS = ("vae/config.json", "config.json")
_WEIGHTS = [place + name for place in ("vae/", "") for name in files.DIFFUSERS_WEIGHTS]
_FROM_0_TO_1, _FROM_MINUS_1_TO_1 = ((0,) * 3, (1,) * 3), ((0.5,) * 3, (0.5,) * 3)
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
    return hub.locate(name, _WEIGHTS, [_CONFIGS if Path(name, "vae").is_dir() else _CONFIGS[::-1]])


def _latent_mean(model: Any, images: Tensor) -> Tensor:
    output = model.encode(images)
    return output.latent_dist.mean if hasattr(output, "latent_dist") else output[0]  # or it is deterministic


def _of_one_frame(model: Any, images: Tensor) -> Tensor:
    """Add the axis of frames that a video VAE takes."""
    return _latent_mean(model, images[:, :, None])[:, :, 0]


def _mean_and_std(model: Any) -> tuple[Sequence[float], Sequence[float]]:
    if model.config.get("lookup_from_codebook"):  # aMUSEd's VQModel
        return _FROM_0_TO_1
    return next(
        (_INPUTS[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _INPUTS), _FROM_MINUS_1_TO_1
    )


def _decoded(model: Any, latents: Tensor) -> Tensor:
    """Decode one image's latents for each row, quantised if the model has a codebook, and with no added noise."""
    wanted: dict[str, Any] = {"num_frames": 1, "force_not_quantize": False}
    if model.config.get("timestep_conditioning"):
        wanted["temb"] = latents.new_zeros(len(latents))
    takes = inspect.signature(model.decode).parameters
    return model.decode(latents, **{key: each for key, each in wanted.items() if key in takes})[0]


def _round_trip(normalise: Normalisation, *, is_video: bool) -> Callable[[Any, Tensor], Tensor]:
    def run(model: Any, images: Tensor) -> Tensor:
        decoded = _decoded(model, _latent_mean(model, images[:, :, None] if is_video else images))
        scale, offset = (each.float()[:, None, None] for each in (normalise.matrix.diag(), normalise.offset))
        return ((decoded[:, :, -1] if is_video else decoded) - offset.to(images.device)) / scale.to(images.device)

    return run


def _from_original_layout(model: Any, checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Convert a single file as ComfyUI and A1111 take it, if this is one."""
    own = set(model.state_dict())
    saved = {unwrapped(key).removeprefix("state_dict."): each for key, each in checkpoint.tensors.items()}
    converted = {}
    with suppress(KeyError):  # it lacks a tensor of that layout
        converted = diffusers_from_single_file(model, saved)
    if len(own & converted.keys()) <= len(own & {tail for key in saved for tail in tails(key)}):
        return checkpoint.tensors
    taken = set(map(memory_of, converted.values()))
    for key, tensor in saved.items():
        if _OF_THE_AUTOENCODER.match(key) and memory_of(tensor) not in taken:
            raise ProbeError(f"{checkpoint.path} has {key}, for which this architecture has no place.")
    return converted


def _converted(model: Any, keeps_decoder: bool, checkpoint: Checkpoint) -> Checkpoint:
    tensors = diffusers_renamed(model, _from_original_layout(model, checkpoint))
    kept = {key: each for key, each in tensors.items() if keeps_decoder or not _DECODER.search(key)}
    return replace(checkpoint, tensors=kept)


def _usual_size(model: Any) -> Any:
    shrinking = getattr(model, "spatial_compression_ratio", 1)
    stated = model.config.get("encoder_input_size") or model.config.get("sample_size")
    return stated or math.ceil(_USUAL_SIDE / shrinking) * shrinking


def adapt(model: Any, options: EncoderOptions) -> Encoder:
    is_video = any(isinstance(module, torch.nn.Conv3d) for module in getattr(model, "encoder", model).modules())
    size = options.input_size or _usual_size(model)
    normalise = Normalisation.of((size, size) if isinstance(size, int) else size, *_mean_and_std(model))
    convert = partial(_converted, model, options.needed_part == "decoder")
    if options.needed_part == "decoder":
        trip = _round_trip(normalise, is_video=is_video)
        image_part = partial(adapt, model, EncoderOptions(input_size=options.input_size))
        return Encoder(model, normalise, ROUND_TRIP_READOUT, trip, image_part=image_part, convert=convert)
    latent = _of_one_frame if is_video else _latent_mean
    model.decoder = torch.nn.Identity()
    return Encoder(model, normalise, VAE_READOUT, lambda m, x: latent(m, x).flatten(1), latent, convert=convert)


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
    left = after_from_pretrained(model.float(), snapshot.weights, info)
    return replace(adapt(model, options), leftovers=[left]).found_at(snapshot)


def locate_untrained(name: str) -> hub.Snapshot:
    return hub.locate(name, _CONFIGS)


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    folder = locate_untrained(name).weights.parent
    if stated and stated.checkpoint.path.name in files.DIFFUSERS_WEIGHTS:
        folder = own if ((own := stated.checkpoint.path.parent) / "config.json").is_file() else folder
    model_class, config = _class_and_config(name, folder)
    return adapt(model_class.from_config(config), options)
