"""A colour head: a short colour part appended to an embedding, so that colour counts in a search by cosine."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from encoder_probe.color.spaces import lattice
from encoder_probe.errors import ProbeError, describe
from encoder_probe.stimuli.photos import THUMBNAIL_SIZE
from encoder_probe.store import fingerprint

Rows = NDArray[np.float32]
Tensors = dict[str, Rows]

_FORMAT = "encoder_probe colour head 1"
# From sRGB to lightness, red–green and yellow–blue. The last two count more, since shading changes the first.
_OPPONENTS = np.array([[1 / 3, 1.75, 0.875], [1 / 3, -1.75, 0.875], [1 / 3, 0, -1.75]])
_BIN_WIDTH = 0.24
_BINS_PER_CHANNEL = 7
_WINDOW = 0.2  # the Gaussian's σ, as a share of the side


def unit(rows: Rows) -> Rows:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def histogram_tensors() -> Tensors:
    """Give what `pixel_part` needs: 3×3 `mixing`, bin × 3 `anchors`, and a `window` over the thumbnail's pixels."""
    mixing = _OPPONENTS / _BIN_WIDTH
    y, x = ((np.arange(side) + 0.5) / side - 0.5 for side in THUMBNAIL_SIZE)
    window = np.exp(-np.add.outer(y**2, x**2) / (2 * _WINDOW**2)).ravel()
    anchors = lattice(_BINS_PER_CHANNEL, float) @ mixing
    tensors = {"mixing": mixing, "anchors": anchors, "window": window / window.sum()}
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def pixel_part(thumbnails: NDArray[np.uint8], tensors: Tensors) -> Rows:
    """Give the square root of a soft colour histogram of each of N×H×W×3 8-bit sRGB. It has unit length."""
    mixing, anchors, window = (torch.from_numpy(tensors[name]) for name in ("mixing", "anchors", "window"))
    offsets = -anchors.square().sum(dim=1)
    # Allocate all the rows first. A small allocation for each would keep the loop's freed blocks from being reused.
    histograms = torch.empty(len(thumbnails), len(anchors))
    for pixels, histogram in zip(torch.from_numpy(thumbnails).flatten(1, 2), histograms, strict=True):
        closeness = torch.addmm(offsets, pixels / 255 @ mixing, anchors.T, alpha=2)
        histogram.copy_(window @ _softmax(closeness))
    return histograms.sqrt_().numpy()


def _softmax(closeness: torch.Tensor) -> torch.Tensor:
    """Put a floor under the values that are too small to count, since a CPU is slow with subnormal numbers."""
    return (closeness - closeness.amax(dim=1, keepdim=True)).clamp_(min=-40).softmax(dim=1)


def readout_part(points: Rows, tensors: Tensors) -> Rows:
    """Give each colour name's score for N×D embeddings of unit length, scaled to unit length."""
    return unit(points @ tensors["weight"].T + tensors["bias"])


@dataclass(frozen=True)
class ColorHead:
    tensors: Tensors  # `scale`, and what `pixel_part` or `readout_part` needs
    metadata: dict[str, str]  # the colour part's source and weight, and what identifies the encoder

    def apply(self, embeddings: Rows, thumbnails: NDArray[np.uint8]) -> Rows:
        """Append the colour part to N×D embeddings, and scale the rows to unit length."""
        points = unit(embeddings.astype(np.float32))
        if self.metadata["source"] == "readout":
            part = readout_part(points, self.tensors)
        else:
            part = pixel_part(thumbnails, self.tensors)
        return unit(np.hstack([points, self.tensors["scale"] * part]))

    def is_for(self, input_size: int, weights_sha256: str, encoder_fingerprint: str) -> bool:
        """Check that the head was made for this encoder.

        The fingerprints decide. If another machine's rounding could explain their difference, the weights decide.
        """
        is_same = fingerprint.same(encoder_fingerprint, self.metadata["fingerprint"], on_one_device=False)
        if is_same is None:
            is_same = weights_sha256 == self.metadata["weights_sha256"]
        return is_same and str(input_size) == self.metadata["input_size"]

    def save(self, path: Path) -> None:
        tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in self.tensors.items()}
        path.write_bytes(save(tensors, self.metadata | {"format": _FORMAT}))

    @classmethod
    def load(cls, path: Path) -> "ColorHead":
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != _FORMAT:
                    raise ProbeError(f"{path} is no colour head. report.save_color_head writes one.")
                return cls({name: file.get_tensor(name) for name in file.keys()}, metadata)  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise ProbeError(f"color_head={path} cannot be read ({describe(error)}).") from error
