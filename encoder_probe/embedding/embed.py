"""`embed`: an encoder's embeddings of the caller's own colours or images."""

from typing import Any

import numpy as np
import torch
import xarray as xr

from encoder_probe.embedding.color_head import ColorHead
from encoder_probe.embedding.photos import embedded_photos
from encoder_probe.errors import ProbeError
from encoder_probe.models.caller import restoring
from encoder_probe.models.devices import choose_device
from encoder_probe.models.encoders import loading
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.encoders.vetting import vetted_fingerprint
from encoder_probe.stage_settings.encoder import EmbedSettings
from encoder_probe.stimuli.pictures import Colors, Images, colors_or_images
from encoder_probe.stimuli.scenes import FLAT, Scene, with_picture


def _with_head(embedder: Embedder, images: Images, head: ColorHead) -> torch.Tensor:
    pictures = list(map(images.as_picture, range(len(images.labels))))
    return torch.from_numpy(np.vstack([head.apply(*step) for step in embedded_photos(embedder, pictures)]))


def embed_labelled(settings: EmbedSettings, given: Any) -> xr.DataArray:
    settings.check()
    if len(models := settings.named()) != 1:
        raise ProbeError(f"embed takes one encoder with one set of weights, not {len(models)}.")
    model = models[0]
    inputs = colors_or_images(given)
    protocol = settings.protocol
    if model.is_baseline and not isinstance(inputs, Colors):
        raise ProbeError(f"{model.label} takes colours, and no images.")
    if protocol.scene != "flat" and not isinstance(inputs, Colors):
        raise ProbeError(f"scene={protocol.scene} draws colours, and these are images already.")
    head = ColorHead.load(settings.color_head) if settings.color_head else None
    if head and isinstance(inputs, Colors):
        raise ProbeError("color_head is for photographs, and these are colours.")
    device = choose_device(settings.device)
    encoder = loading.load(model, settings)
    digest = encoder.digest() if head else ""
    with restoring(encoder.model):
        embedder = Embedder(
            encoder, device, "fp32", settings.batch_size, FLAT if model.is_baseline else Scene(protocol)
        )
        fingerprint = "" if model.is_baseline else vetted_fingerprint(embedder)
        if isinstance(inputs, Colors):
            colors = with_picture(inputs.srgb, np.zeros(()), protocol)[:, : embedder.scene.columns]
            dim = "color"
            rows = embedder.embed(torch.from_numpy(colors).to(device)).cpu()
            coords = {name: (dim, values) for name, values in zip(("red", "green", "blue"), inputs.srgb.T, strict=True)}
        elif head:
            if not head.is_for(max(encoder.size), digest, fingerprint):
                own = "{encoder}, with its {readout} at {input_size} px".format_map(head.about)
                raise ProbeError(f"{settings.color_head} is for {own}. This encoder gives other embeddings.")
            dim = "image"
            rows = _with_head(embedder, inputs, head)
            coords = {}
        else:
            batches = np.array_split(np.arange(count := len(inputs.labels)), -(-count // embedder.batch_size))
            images = (np.stack([inputs.draw(place, encoder.size) for place in batch]) for batch in batches)
            dim = "image"
            rows = torch.cat([embedder.embed_images(torch.from_numpy(each)).cpu() for each in images])
            coords = {}
    facts = {"encoder": model.label, "readout": model.readout or encoder.readout, "input_size": max(encoder.size)}
    return xr.DataArray(rows.numpy(), {dim: inputs.labels, **coords}, (dim, "feature"), "embedding", facts)
