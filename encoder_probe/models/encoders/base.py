"""The interface that every backend fills."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from encoder_probe.errors import ProbeError, describe, is_out_of_memory
from encoder_probe.models.caller import set_mode
from encoder_probe.models.encoders.flat import FlatMap
from encoder_probe.models.options import EXPORTED_READOUT, OWN_MODULE_READOUT
from encoder_probe.models.weights.checkpoint_files import Checkpoint
from encoder_probe.models.weights.hub import Snapshot
from encoder_probe.models.weights.tensor_loading import Leftovers
from encoder_probe.stimuli.scenes import FLAT, Scene, fill

_ACTIVATION = re.compile("ELU|eLU|SiLU|wish")  # as in GELU, ReLU and Hardswish


class Normalisation(nn.Module):
    """A model's own preprocessing of images that already have its input `size`: an affine map of each pixel."""

    matrix: Tensor
    offset: Tensor

    def __init__(self, size: Sequence[int], matrix: Tensor, offset: Tensor, *, is_diagonal: bool = False) -> None:
        super().__init__()
        self.size = (int(size[0]), int(size[1]))
        self.is_diagonal = is_diagonal
        self.register_buffer("matrix", matrix.double())
        self.register_buffer("offset", offset.double())

    @classmethod
    def of(
        cls, size: Sequence[int], mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (1, 1, 1)
    ) -> "Normalisation":
        scale = 1 / torch.tensor(std, dtype=torch.float64)
        offset = -scale * torch.tensor(mean, dtype=torch.float64)
        return cls(size, torch.diag(scale), offset, is_diagonal=True)

    def resized(self, size: Sequence[int]) -> "Normalisation":
        return Normalisation(size, self.matrix, self.offset, is_diagonal=self.is_diagonal)

    def _pixels(self, srgb: Tensor) -> Tensor:
        # Neither autocast nor TF32 affects float64.
        return (srgb.double() @ self.matrix + self.offset).float()

    def _whole(self, images: Tensor) -> Tensor:
        """Normalise in fp32, since whole images in float64 would cost a small model a tenth of its time."""
        matrix = self.matrix.float()[..., None, None]
        total = self.offset.float()[:, None, None]
        if self.is_diagonal:
            return torch.addcmul(total, images.float(), matrix.sum(dim=0)).contiguous()
        for channel, row in zip(images.float().split(1, dim=1), matrix, strict=True):
            total = torch.addcmul(total, channel, row)
        return total.contiguous()

    def forward(self, images: Tensor, flat_maps: bool = False) -> Tensor:
        """Convert N×3×H×W sRGB in [0, 1] to the model's input.

        Flat patches arrive as one pixel each, expanded with strides of 0. With `flat_maps`, they become a FlatMap.
        """
        if images.shape[1:] != (3, *self.size):
            raise ProbeError(f"The encoder takes images of shape {(3, *self.size)}, not {tuple(images.shape[1:])}.")
        if images.stride()[2:] != (0, 0):
            return self._whole(images)
        pixel = self._pixels(images[:, :, 0, 0])
        if flat_maps:
            return FlatMap.filled(pixel, self.size)
        return fill(pixel, self.size).contiguous()


@contextmanager
def refusing_size(size: Sequence[int]) -> Iterator[None]:
    """If the model fails in this block, blame the size of its images."""
    try:
        yield
    except (RuntimeError, ValueError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        why = f"It cannot take images of {size[0]}×{size[1]} px ({describe(error)})."
        raise ProbeError(f"{why} Choose another input_size.") from error


Tokens = dict[str, Tensor]  # the ids come first


@dataclass(frozen=True)
class TextTower:
    """Maps prompts into the space of the images' embeddings: `forward(model, tokenize(prompts))`."""

    tokenize: Callable[[Sequence[str]], Tokens]
    forward: Callable[[Any, Tokens], Tensor]

    def tokens(self, prompts: Sequence[str], device: torch.device) -> Tokens:
        return {name: tensor.to(device) for name, tensor in self.tokenize(prompts).items()}


@dataclass
class Encoder:
    """Maps images to embeddings: `readout_fn(model, normalise(images))`."""

    model: nn.Module
    normalise: Normalisation
    readout: str  # the default one, in words
    readout_fn: Callable[[nn.Module, Tensor], Tensor] = nn.Module.__call__
    # For the other readouts: to N×tokens×C, or to N×C×H×W.
    last_layer: Callable[[nn.Module, Tensor], Tensor] = nn.Module.__call__
    revision: str = ""  # the hub's commit, where there is one
    leftovers: list[Leftovers] = field(default_factory=list)  # of its weights and adapters, until they are judged
    facts: dict[str, Any] = field(default_factory=dict)  # of its checkpoint, for the provenance
    text: TextTower | None = None  # only where the stage asks for it
    # If it was loaded with its text tower or decoder, this makes the plain encoder. It may remove those from the model.
    image_part: "Callable[[], Encoder] | None" = None
    convert: Callable[[Checkpoint], Checkpoint] | None = None  # renames a checkpoint of another layout
    is_baseline: bool = False
    takes_colors_only: bool = False  # as a colour space does, whose images have one pixel
    euclidean: bool = False  # whether raw coordinates are compared, or directions
    flat_maps: bool | None = None  # whether flat patches go in as FlatMaps; None until an embedder has tried them

    def found_at(self, snapshot: Snapshot) -> "Encoder":
        """Record the revision that it was loaded from. Refuse a folder with rival files of weights."""
        snapshot.refuse_rivals()
        return replace(self, revision=snapshot.revision)

    def at_size(self, size: Sequence[int] | None) -> "Encoder":
        return replace(self, normalise=self.normalise.resized(size)) if size else self

    @property
    def is_users_own(self) -> bool:
        """Whether it is the user's module, which does its own preprocessing, and not a library's."""
        return self.readout in (OWN_MODULE_READOUT, EXPORTED_READOUT)

    def to(self, device: torch.device) -> "Encoder":
        set_mode(self.model, training=False).to(device)
        self.normalise.to(device)
        return self

    def __call__(self, images: Tensor) -> Tensor:
        """Embed N×3×H×W sRGB in [0, 1], at the encoder's own `size`, as N×D on the same device."""
        output = self.readout_fn(self.model, self.normalise(images, bool(self.flat_maps)))
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(images):
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ProbeError(f"The model must return an N×D tensor, but for N={len(images)} it gave {got}.")
        return output

    def embed_colors(self, srgb: Tensor, scene: Scene = FLAT) -> Tensor:
        """Embed N×3 sRGB, each drawn as `scene`, as N×D."""
        return self(scene(srgb, self.size))

    @property
    def size(self) -> tuple[int, int]:
        return self.normalise.size

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    @property
    def activation(self) -> str:
        """Name the activation modules in use; QuickGELU for GELU is a known silent mix-up."""
        names = {type(module).__name__ for module in self.model.modules()}
        activations = [name for name in names if _ACTIVATION.search(name)]
        return ", ".join(sorted(activations))

    def digest(self) -> str:
        """Hash the weights and the preprocessing."""
        digest = hashlib.sha256(f"{self.size} {self.readout}".encode())
        for module in (self.model, self.normalise):
            for value in module.state_dict().values():
                if isinstance(value, Tensor):
                    flat = value.detach().cpu().contiguous().view(-1)
                    digest.update(flat.view(torch.uint8).numpy().data)
        return digest.hexdigest()
