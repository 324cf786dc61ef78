"""What every measurement of a loaded encoder shares: an embedder, provenance, and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.devices import choose_device, device_name
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import CENTRED, PLAIN, EncoderOptions
from encoder_probe.stimuli.scenes import FLAT, Scene
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.stamps import stamp_files


def _versions(spec: ModelSpec) -> str:
    names = filter(None, ("encoder_probe", "torch", registry.BACKENDS.get(spec.backend)))
    return ", ".join(f"{name} {version(name)}" for name in names)


def _made_with(provenance: dict[str, Any]) -> tuple[str, str, bool]:
    """Our own version is left out: a later release goes on from a checkpoint."""
    return provenance["device"], provenance["versions"].partition(", ")[2], provenance["precision"] in PLAIN


class Measurement(ABC):
    """Subclasses write `measure`, and keep what it finds in `arrays`, which is saved and restored for them."""

    can_centre = False  # without it, fp16 and bf16 run in fp32

    def __init__(
        self, spec: ModelSpec, encoder: Encoder, options: EncoderOptions, scene: Scene = FLAT, **per_row: Any
    ) -> None:
        if spec.is_baseline:  # a baseline costs nothing and sees the colour itself, so it runs alike everywhere
            options, scene = EncoderOptions(device="cpu"), FLAT
        device, digest = choose_device(options.device), encoder.digest()
        precision = (
            options.precision if options.precision in (PLAIN + CENTRED if self.can_centre else PLAIN) else "fp32"
        )
        self.spec = spec
        self.provenance: dict[str, Any] = registry.facts(spec) | {
            "parameters": encoder.parameters,
            "revision": encoder.revision or f"sha256:{digest[:16]}",
            "weights_sha256": digest,
            "encoder_name": spec.source,
            "weights": spec.weights,
            "readout": spec.readout or encoder.readout,
            "activation": encoder.activation,
            "metric": "euclidean" if encoder.euclidean else "cosine",
            "input_size": max(encoder.size),
            "precision": precision,
            "precision_setting": options.precision,
            "precision_guard": "",
            "precision_error": np.nan if precision in PLAIN else 0.0,
            "device": device_name(device),
            "versions": _versions(spec),
            **per_row,
        }
        self.stamps = stamp_files(encoder.sources)
        self.embedder = Embedder(encoder, device, precision, options.batch_size, scene)
        self.arrays: Arrays = {}

    @abstractmethod
    def measure(self) -> Iterator[float]:
        """Does what is left. Yields the share done, at moments fit for saving."""

    def run(self) -> Iterator[float]:
        return self.measure()

    def progress_arrays(self) -> Arrays:
        return self.arrays

    def restore(self, arrays: Arrays) -> None:
        """From `progress_arrays`, of this release or an earlier one."""
        self.arrays = arrays

    def final_arrays(self) -> Arrays:
        return self.progress_arrays()

    def checkpoint(self) -> Result:
        return Result(self.progress_arrays(), self.provenance, self.stamps)

    def result(self) -> Result:
        return Result(self.final_arrays(), self.provenance, self.stamps)

    def same_model_as(self, earlier: Result) -> bool:
        if earlier.provenance["weights_sha256"] != self.provenance["weights_sha256"]:
            return False
        return earlier.stamps == self.stamps or self.spec.backend != "python" or self.behaves_as(earlier)

    def behaves_as(self, earlier: Result) -> bool:
        """Whether an edit to the user's code has left the model as it was. Unless that can be shown, it has not."""
        return False

    def resume(self, earlier: Result) -> bool:
        """Goes on from a checkpoint, unless another kind of device, other libraries or other arithmetic made it."""
        if _made_with(earlier.provenance) != _made_with(self.provenance):
            return False
        self.provenance |= earlier.provenance | {key: self.provenance[key] for key in ("versions", "precision_setting")}
        self.embedder.precision = earlier.provenance["precision"]
        self.restore(earlier.arrays)
        return True
