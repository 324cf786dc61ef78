"""Runs an encoder in batches on one device."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoder_probe.models.caller import is_guest
from encoder_probe.models.devices import computing_in, keep_freed_memory
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.batches import Batches, automatic_batch_size
from encoder_probe.models.encoders.flat_trial import try_flat_maps
from encoder_probe.stimuli.scenes import FLAT, Scene

Colors = NDArray[np.float32]  # … × 3 sRGB, on the host; a scene with several pictures takes a fourth column

_GPU_BATCHES_PER_STEP = 8


class Embedder:
    """Embeds colours, which it draws as `scene`, or ready images. `precision` is fp32, or a plain half type."""

    def __init__(
        self, encoder: Encoder, device: torch.device, precision: str, batch_size: int | None, scene: Scene = FLAT
    ) -> None:
        self.encoder = encoder.to(device)
        self.device = device
        self.precision = precision
        self.batch_size = batch_size or automatic_batch_size(encoder, device)
        self.on_gpu = device.type == "cuda"
        self.scene = scene
        self._batches = Batches(self.batch_size)
        if not self.on_gpu and not is_guest.get():
            keep_freed_memory()
        if encoder.flat_maps is None:
            # Other scenes have no flat maps, and still gain from the layout that the trial leaves.
            encoder.flat_maps = try_flat_maps(encoder, device) and scene.is_flat

    @property
    def step(self) -> int:
        """How many colours to embed before the host looks at any, so that a GPU's queue stays full."""
        return self.batch_size * (_GPU_BATCHES_PER_STEP if self.on_gpu else 1)

    def forward(self, srgb: Tensor) -> Tensor:
        """Embed one batch of N×3 sRGB, in the caller's arithmetic."""
        return self.encoder.embed_colors(srgb, self.scene)

    def embed(self, srgb: Tensor) -> Tensor:
        """Embed N×3 sRGB on the device as N×D, in fp32 or wider."""
        return self._in_batches(self.forward, srgb)

    def embed_images(self, images: Tensor) -> Tensor:
        """Embed N×3×H×W sRGB in [0, 1] as N×D."""
        return self._in_batches(lambda batch: self.encoder(batch.to(self.device)), images)

    def _in_batches(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with computing_in(self.precision, self.device):
            return self._batches.run(forward, inputs)

    def points(self, embeddings: Tensor) -> Tensor:
        """Embeddings as float64 points, between which straight-line length ranks as the distance does."""
        wide = embeddings.double()
        return wide if self.encoder.euclidean else wide / torch.linalg.vector_norm(wide, dim=-1, keepdim=True)

    def distance(self, chord: Tensor) -> Tensor:
        """From the length between two `points`. ½‖û − v̂‖² is 1 − cos without its cancellation."""
        return (chord if self.encoder.euclidean else chord.square() / 2).float()
