"""What every measurement of a loaded encoder shares: an embedder, provenance, and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from encoder_probe.model_spec import PIXELS, ModelSpec
from encoder_probe.models import fingerprint
from encoder_probe.models.devices import choose_device, device_name
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.encoders.usage import usage
from encoder_probe.models.encoders.vetting import vetted_fingerprint
from encoder_probe.models.options import CENTRED, PLAIN, EncoderOptions
from encoder_probe.stimuli.scenes import FLAT, Scene
from encoder_probe.store.result import Arrays, Result


def _versions(spec: ModelSpec) -> str:
    names = filter(None, ("encoder_probe", "torch", registry.BACKENDS.get(spec.backend)))
    return ", ".join(f"{name} {version(name)}" for name in names)


def _made_with(provenance: dict[str, Any]) -> tuple[str, str, bool]:
    """Leave out our own version and the GPU's name: a later release, or another node, goes on from a checkpoint."""
    kind_of_device, libraries = provenance["device"].partition(" ")[0], provenance["versions"].partition(", ")[2]
    return kind_of_device, libraries, provenance["precision"] in PLAIN


class Measurement(ABC):
    """Subclasses write `measure`, and keep what it finds in `arrays`, which is saved and restored for them."""

    def __init__(
        self, spec: ModelSpec, encoder: Encoder, options: EncoderOptions, scene: Scene = FLAT, **per_row: Any
    ) -> None:
        if spec.is_baseline:  # a baseline costs little and sees the colour itself, so it runs alike everywhere
            options, scene = EncoderOptions(device="cpu"), scene if spec.source == PIXELS else FLAT
        device, digest = choose_device(options.device), encoder.digest()
        precision = options.precision if options.precision in PLAIN else "fp32"
        declined = f"ran in fp32, since {options.precision} is for the exact solver" * (options.precision in CENTRED)
        is_resized = spec.input_size and spec.backend not in registry.OPEN_SIZES
        self.spec = spec
        self.embedder = Embedder(encoder, device, "fp32", options.batch_size, scene)
        vetted = "" if spec.is_baseline else vetted_fingerprint(self.embedder)
        self.usage = usage(encoder)
        self.provenance: dict[str, Any] = registry.facts(spec) | {
            "revision": encoder.revision or f"sha256:{digest[:16]}",
            "weights_sha256": digest,
            "fingerprint": vetted,
            "parameters": self.usage.parameters,
            "encoder_name": spec.source,
            "weights": spec.weights,
            "readout": spec.readout or encoder.readout,
            "activation": encoder.activation,
            "metric": "euclidean" if encoder.euclidean else "cosine",
            "input_size": max(encoder.size),
            "precision": precision,
            "precision_setting": options.precision,
            "precision_guard": declined,
            "precision_error": np.nan if precision in PLAIN else 0.0,
            "device": device_name(device),
            "versions": _versions(spec),
            **({"series": spec.series} | encoder.facts if spec.checkpoint else {}),
            **({"input_size_setting": spec.input_size} if is_resized else {}),
            **per_row,
        }
        self.embedder.precision = precision
        self.arrays: Arrays = {}

    @abstractmethod
    def measure(self) -> Iterator[float]:
        """Does what is left. Yields the share done, at moments fit for saving."""

    def progress_arrays(self) -> Arrays:
        return self.arrays

    def restore(self, arrays: Arrays) -> None:
        """From `progress_arrays`, of this release or an earlier one."""
        self.arrays = arrays

    def final_arrays(self) -> Arrays:
        return self.progress_arrays()

    def checkpoint(self) -> Result:
        return Result(self.progress_arrays(), self.provenance)

    def result(self) -> Result:
        return Result(self.final_arrays(), self.provenance)

    def same_model_as(self, earlier: Result) -> bool | None:
        """None where the weights are the same, and nothing that is stored tells whether the user's code is."""
        if earlier.provenance["weights_sha256"] != self.provenance["weights_sha256"]:
            return False
        if earlier.provenance.get("fingerprint"):
            return fingerprint.same(self.provenance, earlier.provenance)
        return self.spec.backend not in registry.USERS_OWN or self.behaves_as(earlier)

    def behaves_as(self, earlier: Result) -> bool | None:
        """For work from before 0.5, which has no fingerprint."""
        return None

    def resume(self, earlier: Result) -> bool:
        """Goes on from a checkpoint, unless another kind of device, other libraries or other arithmetic made it."""
        if _made_with(earlier.provenance) != _made_with(self.provenance):
            return False
        if earlier.provenance["precision"] in CENTRED and "chord_error" not in earlier.arrays:
            return False  # before 0.7, not every cell was checked
        own = ("versions", "precision_setting", "fingerprint", "device")
        self.provenance |= earlier.provenance | {key: self.provenance[key] for key in own}
        self.restore(earlier.arrays)
        return True
