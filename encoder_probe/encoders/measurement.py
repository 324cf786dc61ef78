"""What every measurement of a loaded encoder shares: a runner, a record of how it ran, and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.devices import choose_device, device_name
from encoder_probe.encoders import registry
from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.options import EncoderOptions
from encoder_probe.encoders.runner import Runner
from encoder_probe.errors import NonFinite
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.stamps import stamp_files

_LIBRARIES = {"timm": "timm", "open_clip": "open_clip_torch", "hf": "transformers", "diffusers": "diffusers"}


def _versions(label: str) -> str:
    found = []
    for name in filter(None, ("encoder_probe", "torch", _LIBRARIES.get(label.partition(":")[0]))):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"{name} (not installed)")
    return ", ".join(found)


def _made_with(provenance: dict[str, Any]) -> tuple[str, str]:
    """The device and the libraries. Our own version is left out: a later release goes on from a checkpoint."""
    return provenance["device"], provenance["versions"].partition(", ")[2]


class Measurement(ABC):
    """`precision=auto` is fp32 here. Only the thresholds have a guard that can allow fp16."""

    def __init__(self, label: str, encoder: Encoder, options: EncoderOptions, **settings: Any) -> None:
        if encoder.euclidean:  # a baseline costs nothing, so it runs alike everywhere
            options = EncoderOptions(device="cpu")
        device, digest = choose_device(options.device), encoder.digest()
        precision = "fp32" if options.precision == "auto" else options.precision
        self.label = label
        self.provenance: dict[str, Any] = registry.facts(label) | {
            "parameters": encoder.parameters,
            "revision": encoder.revision or f"sha256:{digest[:16]}",
            "weights_sha256": digest,
            "readout": encoder.readout,
            "activation": encoder.activation,
            "metric": "euclidean" if encoder.euclidean else "cosine",
            "input_size": max(encoder.render.size),
            "precision": precision,
            "device": device_name(device),
            "versions": _versions(label),
            **settings,
        }
        self.stamps = stamp_files(encoder.sources)
        self.runner = Runner(encoder, device, precision, options.batch_size)
        self.arrays: Arrays = {}

    @abstractmethod
    def run(self) -> Iterator[float]:
        """Yields the share done, at moments when `result` can be saved."""

    def result(self) -> Result:
        return Result(self.arrays, self.provenance, self.stamps)

    def same_model_as(self, earlier: Result) -> bool:
        if earlier.provenance["weights_sha256"] != self.provenance["weights_sha256"]:
            return False
        return earlier.stamps == self.stamps or not self.label.startswith("python:") or self.behaves_as(earlier)

    def behaves_as(self, earlier: Result) -> bool:
        """Whether an edit to the user's code has left the model as it was. Unless that can be shown, it has not."""
        return False

    def resume(self, earlier: Result) -> bool:
        """Goes on from a checkpoint, unless another kind of device or other libraries made it."""
        if _made_with(earlier.provenance) != _made_with(self.provenance):
            return False
        self.arrays, self.provenance = earlier.arrays, earlier.provenance | {"versions": self.provenance["versions"]}
        self.runner.precision = earlier.provenance["precision"]
        return True

    def embed_all(self, srgb: NDArray[np.float32]) -> Iterator[float]:
        """Fills arrays["embeddings"] for N×3 sRGB, going on from whatever it holds."""
        runner, earlier = self.runner, self.arrays.get("embeddings")
        done, table = (
            (0, None) if earlier is None else (len(earlier), np.resize(earlier, (len(srgb), earlier.shape[1])))
        )
        while done < len(srgb):
            batch = runner.embed(torch.from_numpy(srgb[done : done + runner.step]).to(runner.device))
            if not runner.points(batch).isfinite().all():
                raise NonFinite
            rows = batch.cpu().numpy()
            table = np.empty((len(srgb), rows.shape[1]), rows.dtype) if table is None else table
            table[done : done + len(rows)] = rows
            done += len(rows)
            self.arrays["embeddings"] = table[:done]
            yield done / len(srgb)

    def embedded_points(self) -> NDArray[np.float64]:
        """What `embed_all` gave, as the runner's `points`."""
        return self.runner.points(torch.from_numpy(self.arrays["embeddings"])).numpy()
