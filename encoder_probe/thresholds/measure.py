"""Measures one loaded encoder: settles device and precision, runs the solver, records how."""

from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version

import numpy as np
import torch

from encoder_probe.devices import choose_device, device_name
from encoder_probe.encoders import registry
from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.options import EncoderOptions
from encoder_probe.encoders.runner import Runner
from encoder_probe.store.stamps import stamp_files
from encoder_probe.thresholds.field import Field, NonFinite
from encoder_probe.thresholds.result import Result
from encoder_probe.thresholds.solvers import SOLVERS, guard_precision
from encoder_probe.thresholds.stimuli import Stimuli

_LIBRARIES = {"timm": "timm", "open_clip": "open_clip_torch", "hf": "transformers", "diffusers": "diffusers"}


def _versions(label: str) -> str:
    found = []
    for name in filter(None, ("encoder_probe", "torch", _LIBRARIES.get(label.partition(":")[0]))):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"{name} (not installed)")
    return ", ".join(found)


def _may_use_half(device: torch.device) -> bool:
    return device.type == "cuda"


class Measurement:
    def __init__(self, label: str, encoder: Encoder, stimuli: Stimuli, solver: str, options: EncoderOptions) -> None:
        if encoder.euclidean:  # a baseline costs nothing, so it is always exact, and the same everywhere
            solver, options = "exact", EncoderOptions(device="cpu", precision="fp32")
        self._stimuli, self._solver = stimuli, solver
        device = choose_device(options.device)
        self._guarded = options.precision == "auto" and _may_use_half(device)
        precision = "fp32" if options.precision == "auto" else options.precision
        digest = encoder.digest()
        provenance = registry.facts(label) | {
            "parameters": encoder.parameters,
            "revision": encoder.revision or f"sha256:{digest[:16]}",
            "weights_sha256": digest,
            "readout": encoder.readout,
            "activation": encoder.activation,
            "metric": "euclidean" if encoder.euclidean else "cosine",
            "input_size": max(encoder.render.size),
            "solver": solver,
            "precision": precision,
            "precision_guard": "",
            "device": device_name(device),
            "versions": _versions(label),
        }
        self._runner = Runner(encoder, device, precision, options.batch_size)
        self.result = Result(Field.empty(stimuli), provenance, stamp_files(encoder.sources))

    def same_model_as(self, earlier: Result) -> bool:
        """Equal weights and, if a source file changed, equal distances where `earlier` measured some."""
        if earlier.provenance["weights_sha256"] != self.result.provenance["weights_sha256"]:
            return False
        cells, samples = np.nonzero(earlier.field.measured & ~np.isnan(earlier.field.distance))
        if earlier.stamps == self.result.stamps or not len(cells):
            return True
        spread = np.linspace(0, len(cells) - 1, 16).astype(int)
        cells, samples = cells[spread], samples[spread]
        runner, stimuli = self._runner, self._stimuli
        colors = np.concatenate([stimuli.reference_srgb[cells], stimuli.srgb[cells, samples]])
        references, others = runner.points(runner.embed(torch.from_numpy(colors).to(runner.device))).chunk(2)
        now = runner.distance(torch.linalg.vector_norm(others - references, dim=1)).cpu().numpy()
        before = earlier.field.distance[cells, samples]
        tolerance = 1e-3 if earlier.provenance["precision"] == "fp32" else 0.1
        return bool(np.abs(now - before).max() <= tolerance * before.max())

    def resume(self, earlier: Result) -> bool:
        """Goes on from a checkpoint, unless another kind of device or other libraries made it."""
        if any(earlier.provenance[key] != self.result.provenance[key] for key in ("device", "versions")):
            return False
        self.result = Result(earlier.field, earlier.provenance, self.result.stamps)
        self._runner.precision = earlier.provenance["precision"]
        return True

    def run(self) -> Iterator[float]:
        """Yields the share done, at moments when `result` can be saved."""
        if self._guarded and not self.result.provenance["precision_guard"]:
            self._restart(guard_precision(self._solver, self._runner, self._stimuli))
        try:
            yield from SOLVERS[self._solver](self._runner, self._stimuli, self.result.field)
        except NonFinite:
            if not self._guarded or self._runner.precision == "fp32":
                raise
            self._runner.precision = "fp32"
            self._restart("fp16 gave non-finite embeddings")
            yield from self.run()

    def _restart(self, verdict: str) -> None:
        provenance = self.result.provenance | {
            "precision": self._runner.precision,
            "precision_guard": verdict,
        }
        self.result = Result(Field.empty(self._stimuli), provenance, self.result.stamps)
