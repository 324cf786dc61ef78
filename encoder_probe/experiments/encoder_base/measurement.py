"""What every measurement of a loaded encoder shares: a guarded precision, provenance, and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from encoder_probe.color.spaces import Floats
from encoder_probe.models.devices import choose_device, device_name, fast_half_types
from encoder_probe.models.encoders import precision_trial, registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.centring import why_unusable
from encoder_probe.models.encoders.embedder import Colors, Embedder
from encoder_probe.models.encoders.guard import Guard
from encoder_probe.models.options import CENTRED, PLAIN, EncoderOptions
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


def _made_with(provenance: dict[str, Any]) -> tuple[str, str, bool]:
    """Our own version is left out: a later release goes on from a checkpoint."""
    return provenance["device"], provenance["versions"].partition(", ")[2], provenance["precision"] in PLAIN


class Measurement(ABC):
    """Work that falls into cells: sets of near colours, which share an anchor and are checked or redone together."""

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
            "input_size": max(encoder.size),
            "precision": precision,
            "precision_setting": options.precision,
            "precision_guard": "",
            "precision_error": np.nan if precision in PLAIN else 0.0,
            "device": device_name(device),
            "versions": _versions(label),
            **settings,
        }
        self.stamps = stamp_files(encoder.sources)
        self.embedder = Embedder(encoder, device, precision, options.batch_size)
        self.readouts = 1
        self.guard: Guard | None = None  # under a centred precision
        self._complete = False

    @abstractmethod
    def measure(self) -> Iterator[float]:
        """Does the unfinished cells at the embedder's precision. Yields the share done, at moments fit for saving."""

    @abstractmethod
    def finished(self) -> NDArray[np.bool_]:
        """For each cell."""

    @abstractmethod
    def passes_left(self) -> int:
        """The fewest that it can take."""

    @abstractmethod
    def cell_colors(self, cell: int) -> tuple[Colors, Colors]:
        """Its anchor, and its pair × 2 × 3 sRGB."""

    @abstractmethod
    def spots(self, cell: int) -> tuple[Colors, Floats, int]:
        """Of a cell that `measure` has just finished: what `Guard.note` takes."""

    @abstractmethod
    def forget(self, cells: NDArray[np.bool_]) -> None:
        """Makes these cells unfinished, and drops all that was embedded for them."""

    @abstractmethod
    def progress_arrays(self) -> Arrays:
        """What a checkpoint keeps."""

    @abstractmethod
    def restore(self, arrays: Arrays) -> None:
        """From `progress_arrays`, of this release or an earlier one."""

    @abstractmethod
    def final_arrays(self) -> Arrays: ...

    def chords(self, embeddings: Tensor) -> Floats:
        """pair × readout, from the embeddings of pairs, end after end."""
        points = self.embedder.points(embeddings)
        return (points[::2] - points[1::2]).norm(dim=1, keepdim=True).cpu().numpy()

    def result(self) -> Result:
        if self._complete:
            return Result(self.final_arrays(), self.provenance, self.stamps)
        guard = self.guard.to_arrays() if self.guard else {}
        return Result(self.progress_arrays() | guard, self.provenance, self.stamps)

    def same_model_as(self, earlier: Result) -> bool:
        if earlier.provenance["weights_sha256"] != self.provenance["weights_sha256"]:
            return False
        return earlier.stamps == self.stamps or not self.label.startswith("python:") or self.behaves_as(earlier)

    def behaves_as(self, earlier: Result) -> bool:
        """Whether an edit to the user's code has left the model as it was. Unless that can be shown, it has not."""
        return False

    def resume(self, earlier: Result) -> bool:
        """Goes on from a checkpoint, unless another kind of device, other libraries or other arithmetic made it."""
        if _made_with(earlier.provenance) != _made_with(self.provenance):
            return False
        self.provenance |= earlier.provenance | {key: self.provenance[key] for key in ("versions", "precision_setting")}
        self.embedder.precision, arrays = earlier.provenance["precision"], dict(earlier.arrays)
        if self.embedder.precision in CENTRED:
            self.guard = self._new_guard()
            self.guard.restore(arrays)
        self.restore(arrays)
        return True

    def run(self) -> Iterator[float]:
        """Yields the share done, at moments when `result` can be saved."""
        if self.provenance["precision_setting"] == "auto" and not (self.guard or self.finished().any()):
            self._choose_precision()
        if self.embedder.precision in CENTRED:
            self.guard = self.guard or self._new_guard()
            if not self.guard.closed:
                yield from self._measure_in_half(self.guard)
            self.embedder.precision = "fp32"
        if not self.finished().all():
            yield from self.measure()
        if guard := self.guard:
            verdicts = (self.provenance["precision_guard"], guard.summary(self.provenance["precision"]))
            self.provenance = self.provenance | {
                "precision": self.provenance["precision"] if guard.passed.any() else "fp32",
                "precision_guard": "; ".join(filter(None, verdicts)),
                "precision_error": guard.largest_error,
            }
        self._complete = True

    def _new_guard(self) -> Guard:
        def true_chords(pairs: Colors) -> Floats:
            return self.chords(self.embedder.embed_in_fp32(pairs.reshape(-1, 3)))

        return Guard(len(self.finished()), self.readouts, true_chords)

    def _choose_precision(self) -> None:
        embedder, passes = self.embedder, self.passes_left()
        if passes < precision_trial.FEWEST_PASSES or embedder.encoder.parameters < precision_trial.FEWEST_PARAMETERS:
            return
        if candidates := fast_half_types(embedder.device):
            # Evenly spaced cells differ in both chroma and hue.
            spread = np.unique(np.linspace(0, len(self.finished()) - 1, precision_trial.TRIAL_CELLS).round())
            cells = [self.cell_colors(int(cell)) for cell in spread]
            cells = [(anchor, pairs[: precision_trial.TRIAL_PAIRS]) for anchor, pairs in cells]
            verdict = precision_trial.Trial(embedder, cells, self.chords).choose(candidates)
            self.provenance |= {"precision": embedder.precision, "precision_guard": verdict}

    def _measure_in_half(self, guard: Guard) -> Iterator[float]:
        """Leaves unfinished whatever must be done in fp32."""
        try:
            for share in self.measure():
                for cell in np.flatnonzero(self.finished() & ~guard.in_half).tolist():
                    guard.note(cell, *self.spots(cell))
                guard.check(at_least=16 if self.embedder.on_gpu else 4)
                if guard.stopped.item():
                    break
                yield share
        except Exception as error:  # a fault that is the model's own comes again in fp32
            guard.stop(why_unusable(error))
        self.embedder.precision = "fp32"
        guard.check()
        self.forget(~guard.passed)
        guard.closed = np.array(True)
