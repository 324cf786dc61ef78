"""`embed`: an encoder's embeddings of the caller's own colours or images."""

import math
from typing import Any

import numpy as np
import torch
import xarray as xr

from encoder_probe.embedding.color_head import ColorHead, Rows
from encoder_probe.embedding.photos import embedded_photos
from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.caller import restoring
from encoder_probe.models.devices import choose_device
from encoder_probe.models.encoders import loading
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.encoders.vetting import vetted_fingerprint
from encoder_probe.stage_settings.encoder import EmbedSettings
from encoder_probe.stimuli.inputs import Colors, Images, colors_or_images
from encoder_probe.stimuli.scenes import FLAT, Scene, with_picture


def _only_model(settings: EmbedSettings) -> ModelSpec:
    models = settings.named()
    if len(models) != 1:
        raise ProbeError(f"embed takes one encoder with one set of weights, not {len(models)}.")
    return models[0]


def _check_inputs(inputs: Colors | Images, model: ModelSpec, settings: EmbedSettings) -> None:
    if isinstance(inputs, Colors):
        return
    if model.is_baseline:
        raise ProbeError(f"{model.label} takes colours, and no images.")
    if settings.protocol.scene != "flat":
        raise ProbeError(f"scene={settings.protocol.scene} draws colours, and these are images already.")


def _load_head(inputs: Colors | Images, settings: EmbedSettings) -> ColorHead | None:
    if not settings.color_head:
        return None
    head = ColorHead.load(settings.color_head)
    if isinstance(inputs, Colors):
        raise ProbeError("color_head is for photographs, and these are colours.")
    return head


def _embed_colors(embedder: Embedder, colors: Colors, settings: EmbedSettings) -> Rows:
    srgb = with_picture(colors.srgb, np.zeros(()), settings.protocol)[:, : embedder.scene.columns]
    on_device = torch.from_numpy(srgb).to(embedder.device)
    return embedder.embed(on_device).cpu().numpy()


def _embed_cropped(embedder: Embedder, images: Images) -> Rows:
    """Read the images a batch at a time, since a folder may not fit in memory."""
    count = len(images.labels)
    batches = np.array_split(np.arange(count), math.ceil(count / embedder.batch_size))
    embeddings = []
    for batch in batches:
        pixels = np.stack([images.draw(index, embedder.encoder.size) for index in batch])
        embeddings.append(embedder.embed_images(torch.from_numpy(pixels)).cpu())
    return torch.cat(embeddings).numpy()


def _embed_with_head(embedder: Embedder, images: Images, head: ColorHead) -> Rows:
    """Show each photograph whole, as stage=search did when it chose the head."""
    pictures = [images.as_picture(index) for index in range(len(images.labels))]
    steps = embedded_photos(embedder, pictures)
    return np.vstack([head.apply(embeddings, thumbnails) for embeddings, thumbnails in steps])


def _embed(embedder: Embedder, inputs: Colors | Images, head: ColorHead | None, settings: EmbedSettings) -> Rows:
    if isinstance(inputs, Colors):
        return _embed_colors(embedder, inputs, settings)
    if head:
        return _embed_with_head(embedder, inputs, head)
    return _embed_cropped(embedder, inputs)


def _labelled(embeddings: Rows, inputs: Colors | Images, attrs: dict[str, Any]) -> xr.DataArray:
    dim = "color" if isinstance(inputs, Colors) else "image"
    coords: dict[str, Any] = {dim: inputs.labels}
    if isinstance(inputs, Colors):
        for channel, values in zip(("red", "green", "blue"), inputs.srgb.T, strict=True):
            coords[channel] = (dim, values)
    return xr.DataArray(embeddings, coords, dims=(dim, "feature"), name="embedding", attrs=attrs)


def embed_labelled(settings: EmbedSettings, raw_inputs: Any) -> xr.DataArray:
    """Embed colours or images, in any form that `colors_or_images` reads, as a labelled N×D array."""
    settings.check()
    model = _only_model(settings)
    inputs = colors_or_images(raw_inputs)
    _check_inputs(inputs, model, settings)
    head = _load_head(inputs, settings)

    device = choose_device(settings.device)
    encoder = loading.load(model, settings)
    input_size = max(encoder.size)
    weights_sha256 = encoder.digest() if head else ""
    with restoring(encoder.model):
        scene = FLAT if model.is_baseline else Scene(settings.protocol)
        embedder = Embedder(encoder, device, "fp32", settings.batch_size, scene)
        fingerprint = "" if model.is_baseline else vetted_fingerprint(embedder)
        if head and not head.is_for(input_size, weights_sha256, fingerprint):
            its_encoder = "{encoder}, with its {readout} at {input_size} px".format_map(head.metadata)
            raise ProbeError(f"{settings.color_head} is for {its_encoder}. This encoder gives other embeddings.")
        embeddings = _embed(embedder, inputs, head, settings)

    attrs = {"encoder": model.label, "readout": model.readout or encoder.readout, "input_size": input_size}
    return _labelled(embeddings, inputs, attrs)
