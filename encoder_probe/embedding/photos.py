"""Embeds whole photographs, for stage=search and for `embed` with a colour head alike."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from encoder_probe.embedding.color_head import Rows
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.photos import photo_batches

_MIN_STEP = 32  # photographs, so that the decoding threads seldom wait for each other


def embedded_photos(
    embedder: Embedder, sources: Sequence[Path | Image.Image]
) -> Iterator[tuple[Rows, NDArray[np.uint8]]]:
    """Yield N×D embeddings and N×H×W×3 thumbnails in 8-bit sRGB, a step at a time."""
    step = max(embedder.batch_size, _MIN_STEP)
    threads = torch.get_num_threads()
    for photos in photo_batches(sources, embedder.encoder.size, step, threads, reads_ahead=embedder.on_gpu):
        images = torch.from_numpy(photos.images).to(embedder.device).permute(0, 3, 1, 2).contiguous() / 255
        embeddings = embedder.finite_on_host(embedder.embed_images(images))
        yield embeddings.astype(np.float32), photos.thumbnails
