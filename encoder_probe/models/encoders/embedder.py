"""Runs an encoder on one device, in batches that fit its memory, and with flat maps where they agree."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite, OutOfMemory, ProbeError, is_out_of_memory
from encoder_probe.models.cpu_kernels import cpu_kernels
from encoder_probe.models.devices import computing_in, keep_freed_memory
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.stimuli.scenes import FLAT, Scene

_SMALL_MODEL = 50_000_000  # parameters
_FIRST_WAIT = 8  # batches

# Relative to an embedding's length. Summing in another order moves it by some 1e-6, and a threshold lies near 1e-2.
ROUNDING = 2e-5
TRIAL_COLORS = ((0.8, 0.3, 0.2), (0.2, 0.45, 0.7))

Colors = NDArray[np.float32]  # … × 3 sRGB, on the host; a scene with several pictures takes a fourth column

_GPU_BATCHES_PER_STEP = 8


def automatic_batch_size(encoder: Encoder, device: torch.device) -> int:
    """Choose a power of two that holds about the pixels of 256 patches of 224² on a GPU, or 8 to 32 on a CPU.

    A CPU gains little from more, and short batches let checkpoints and Ctrl-C come on time.
    """
    height, width = encoder.size
    if device.type == "cuda":
        standard_images = 256
    elif encoder.parameters >= _SMALL_MODEL:
        standard_images = 8
    elif encoder.flat_maps:  # their operations are small, and each costs Python's time
        standard_images = 32
    else:
        standard_images = 16
    images = standard_images * 224**2 // (height * width)
    images = min(max(images, 1), 1024)
    return 1 << (images.bit_length() - 1)


class Batches:
    """Runs inputs in batches, and halves their size when memory runs out.

    The shortage may be temporary, so the size is doubled again, at ever longer intervals.
    """

    def __init__(self, size: int) -> None:
        self.size = self._largest = size
        self._since_change = 0
        self._wait = _FIRST_WAIT

    def run(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Give `forward`'s rows for all the inputs, in fp32 or wider."""
        parts = []
        done = 0
        while done < len(inputs):
            batch = inputs[done : done + self.size]
            try:
                output = forward(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    self.size = self._largest
                    raise OutOfMemory("Out of memory, even with a batch of one.") from error
                self.size = len(batch) // 2
                self._since_change = 0
                continue
            # A copy: a class token is a view that would keep all the other tokens alive.
            parts.append(output.to(torch.promote_types(output.dtype, torch.float32), copy=True))
            done += len(batch)
            self._grow()
        return torch.cat(parts)

    def _grow(self) -> None:
        self._since_change += 1
        if self.size < self._largest and self._since_change >= self._wait:
            self.size = min(2 * self.size, self._largest)
            self._since_change = 0
            self._wait *= 2


def relative_error(embeddings: Tensor, expected: Tensor) -> float:
    """Give the largest difference of a row from `expected`, relative to its length. NaN if either is not finite."""
    errors = (embeddings.double() - expected.double()).norm(dim=1)
    lengths = expected.double().norm(dim=1)
    return float((errors / lengths).max())


def _set_memory_format(model: nn.Module, layout: torch.memory_format) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=layout)


def try_flat_maps(encoder: Encoder, device: torch.device) -> bool:
    """Check that the model gives the same embeddings for FlatMaps as for plain tensors.

    If so, its convolutions are left channels-last, which is the layout of a FlatMap.
    """
    colors = torch.tensor(TRIAL_COLORS, device=device)
    agrees = False
    # If an error is the model's own, the run itself will raise it again.
    with computing_in("fp32", device), suppress(Exception):
        plain = replace(encoder, flat_maps=False).embed_colors(colors).clone()
        _set_memory_format(encoder.model, torch.channels_last)
        flat = replace(encoder, flat_maps=True).embed_colors(colors)
        agrees = relative_error(flat, plain) <= ROUNDING
    if not agrees:
        _set_memory_format(encoder.model, torch.contiguous_format)
    return agrees


class Embedder:
    """Embeds colours, which it draws as `scene`, or ready images. `precision` is fp32, or a plain half type."""

    def __init__(
        self, encoder: Encoder, device: torch.device, precision: str, batch_size: int | None, scene: Scene = FLAT
    ) -> None:
        self.encoder: Final = encoder.to(device)
        self.device: Final = device
        self.precision: Final = precision
        self.scene: Final = scene
        self.on_gpu: Final = device.type == "cuda"
        keep_freed_memory(device)
        if encoder.flat_maps is None:  # other scenes gain too, from the layout that the trial leaves
            encoder.flat_maps = try_flat_maps(encoder, device)
        self.batch_size: Final = batch_size or automatic_batch_size(encoder, device)
        self._batches = Batches(self.batch_size)
        self._kernels = cpu_kernels(device)

    def changed(self, *, encoder: Encoder | None = None, scene: Scene | None = None, precision: str = "") -> "Embedder":
        """Make another embedder on the same device."""
        encoder = encoder or self.encoder
        return Embedder(encoder, self.device, precision or self.precision, self.batch_size, scene or self.scene)

    @property
    def step(self) -> int:
        """Give how many colours to embed before the host looks at any, so that a GPU's queue stays full."""
        return self.batch_size * (_GPU_BATCHES_PER_STEP if self.on_gpu else 1)

    def forward(self, srgb: Tensor) -> Tensor:
        """Embed one batch of N×3 sRGB, in the caller's arithmetic."""
        return self.encoder.embed_colors(srgb, self.scene)

    def embed(self, srgb: Tensor) -> Tensor:
        """Embed N×3 sRGB on the device as N×D, in fp32 or wider."""
        return self._in_batches(self.forward, srgb)

    def embed_finite(self, srgb: ArrayLike) -> NDArray[np.floating]:
        """Embed N×3 sRGB on the host as N×D on the host, and refuse any whose distances would not be finite."""
        colors = torch.from_numpy(np.array(srgb, dtype=np.float32)[:, : self.scene.columns])
        if colors.shape[1] < self.scene.columns:
            raise ProbeError("This stage compares colours on one picture. Name a single file in protocol.image.")
        return self.finite_on_host(self.embed(colors.to(self.device)))

    def finite_on_host(self, embeddings: Tensor) -> NDArray[np.floating]:
        """Bring N×D embeddings to the host, and refuse any whose distances would not be finite."""
        embeddings = embeddings.cpu()
        if not self.points(embeddings).isfinite().all():
            raise NonFinite
        return embeddings.numpy()

    def chords(self, srgb: ArrayLike) -> Floats:
        """Give the lengths from the first of N×3 sRGB colours to each of the others, as `points` has them."""
        embeddings = torch.from_numpy(self.embed_finite(srgb))
        points = self.points(embeddings).numpy()
        return np.linalg.norm(points[1:] - points[0], axis=1)

    def embed_images(self, images: Tensor) -> Tensor:
        """Embed N×3×H×W sRGB in [0, 1] as N×D."""
        if self.encoder.takes_colors_only:
            raise ProbeError("A colour space takes colours, and this stage shows images. Leave the baseline out.")
        return self._in_batches(lambda batch: self.encoder(batch.to(self.device)), images)

    def text_points(self, prompts: Sequence[str]) -> Tensor:
        """Embed prompts as N×D `points` on the host."""
        text = self.encoder.text
        assert text
        tokens = text.tokens(prompts, self.device)

        def forward(rows: Tensor) -> Tensor:
            batch = {name: tensor[rows] for name, tensor in tokens.items()}
            return text.forward(self.encoder.model, batch)

        with computing_in(self.precision, self.device), self._kernels:
            embeddings = Batches(len(prompts)).run(forward, torch.arange(len(prompts), device=self.device))
        points = self.points(embeddings.cpu())
        if not points.isfinite().all():
            raise NonFinite
        return points

    def _in_batches(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with computing_in(self.precision, self.device), self._kernels:
            return self._batches.run(forward, inputs)

    def points(self, embeddings: Tensor) -> Tensor:
        """Give embeddings as float64 points. The straight line between two, their chord, grows with their distance."""
        points = embeddings.double()
        if self.encoder.euclidean:
            return points
        return points / torch.linalg.vector_norm(points, dim=-1, keepdim=True)

    def distance(self, chord: Tensor) -> Tensor:
        """Convert a chord to the encoder's distance. ½‖û − v̂‖² is 1 − cos without its cancellation."""
        if self.encoder.euclidean:
            return chord.float()
        return (chord.square() / 2).float()
