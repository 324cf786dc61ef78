"""An embedder that keeps its embeddings on disk, so that long jobs resume and share their forward passes."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from encoder_probe.models.devices import choose_device
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import EncoderOptions
from encoder_probe.stimuli.scenes import FLAT, Scene
from encoder_probe.store.results import array_hash

DOWNLOADABLE = (
    "timm:resnet18.a1_in1k",
    "timm:resnet50.a1_in1k",
    "hf:facebook/dinov2-small",
    "hf:google/vit-base-patch16-224",
    "hf:google/siglip-base-patch16-224",
)


class CachedEmbedder(Embedder):
    """Always fp32. The file is a run of float32 rows: a colour, then its embedding."""

    def __init__(self, spec: str, folder: Path, scene: Scene = FLAT) -> None:
        encoder = loading.load(registry.parse(spec), EncoderOptions())
        super().__init__(encoder, choose_device("auto"), "fp32", None, scene)
        self._width = 3 + super().embed(torch.zeros(1, 3, device=self.device)).shape[1]
        folder.mkdir(parents=True, exist_ok=True)
        scene_hash = "" if scene.is_flat else array_hash(*scene.examples())
        key = hashlib.sha256(f"{spec} {self.encoder.digest()}{scene_hash}".encode()).hexdigest()[:16]
        self._path = folder / f"{key}.f32"
        with self._path.open("ab") as file:  # drop the half row that a kill may leave
            file.truncate(file.tell() - file.tell() % (4 * self._width))
        rows = np.fromfile(self._path, dtype=np.float32).reshape(-1, self._width)
        self._known = {row[:3].tobytes(): row[3:] for row in rows}

    def embed(self, srgb: Tensor) -> Tensor:
        colors = srgb.cpu().numpy()
        new = [index for index, color in enumerate(colors) if color.tobytes() not in self._known]
        if new:
            rows = np.hstack([colors[new], super().embed(srgb[new]).cpu().numpy()])
            with self._path.open("ab") as file:
                file.write(rows.tobytes())
            self._known |= {row[:3].tobytes(): row[3:] for row in rows}
        return torch.from_numpy(np.stack([self._known[color.tobytes()] for color in colors])).to(self.device)
