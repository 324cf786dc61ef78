"""Runs an encoder in batches on one device, at one precision."""

import torch
from torch import Tensor

from encoder_probe.devices import computing_in, is_out_of_memory, keep_freed_memory
from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.shortcuts import Forward, compiled_if_it_pays, try_flat_maps
from encoder_probe.errors import ProbeError

_GPU_BATCHES_PER_STEP = 8
_SMALL_MODEL = 50_000_000  # parameters


def automatic_batch_size(encoder: Encoder, device: torch.device) -> int:
    """A power of two that holds about the pixels of 256 patches of 224² on a GPU, or 8 to 16 on a CPU.

    A CPU gains little from more, and short batches let checkpoints and Ctrl-C come on time.
    """
    height, width = encoder.render.size
    on_cpu = 16 if encoder.parameters < _SMALL_MODEL else 8
    patches = (256 if device.type == "cuda" else on_cpu) * 224**2 // (height * width)
    return 1 << (min(max(patches, 1), 1024).bit_length() - 1)


class Runner:
    def __init__(self, encoder: Encoder, device: torch.device, precision: str, batch_size: int | None) -> None:
        self.encoder = encoder.to(device)
        self.device = device
        self.precision = precision
        self.batch_size = batch_size or automatic_batch_size(encoder, device)
        # A GPU gets batches of one shape: nothing is planned or compiled twice, and every colour is rounded alike.
        self.on_gpu = device.type == "cuda"
        self.forward: Forward = encoder
        if not self.on_gpu:
            keep_freed_memory()
        if encoder.flat_maps is None:
            encoder.flat_maps = try_flat_maps(encoder, device)

    @property
    def step(self) -> int:
        """How many colours to embed before the host looks at any, so that a GPU's queue stays full."""
        return self.batch_size * (_GPU_BATCHES_PER_STEP if self.on_gpu else 1)

    def prepare_for(self, passes: int) -> None:
        """On a GPU, compiles the model at the present precision if about this many passes repay that."""
        self.forward = self.encoder
        if self.on_gpu and passes > self.step:
            colors = torch.linspace(0.2, 0.8, 3 * self.batch_size, device=self.device).view(3, -1).T.contiguous()
            self.forward = compiled_if_it_pays(self.encoder, colors, self.precision, passes / self.batch_size)

    def embed(self, srgb: Tensor) -> Tensor:
        """N×3 sRGB to N×D embeddings in fp32 or wider. The batch size halves on out-of-memory."""
        parts: list[Tensor] = []
        done = 0
        while done < len(srgb):
            batch = srgb[done : done + self.batch_size]
            count = len(batch)
            if self.on_gpu:
                batch = torch.cat([batch, batch[-1:].expand(self.batch_size - count, -1)])
            try:
                with computing_in(self.precision, self.device):
                    output = self.forward(batch)[:count]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise ProbeError(f"Out of memory on {self.device}, even with a batch of one.") from error
                self.batch_size = len(batch) // 2
                continue
            # A copy: a class token is a view that would keep all the other tokens alive.
            parts.append(output.to(torch.promote_types(output.dtype, torch.float32), copy=True))
            done += count
        return torch.cat(parts)

    def points(self, embeddings: Tensor) -> Tensor:
        """Embeddings as float64 points, between which straight-line length ranks as the distance does."""
        wide = embeddings.double()
        return wide if self.encoder.euclidean else wide / torch.linalg.vector_norm(wide, dim=-1, keepdim=True)

    def distance(self, chord: Tensor) -> Tensor:
        """From the length between two `points`. ½‖û − v̂‖² is 1 − cos without its cancellation."""
        return (chord if self.encoder.euclidean else chord.square() / 2).float()
