"""Runs a small model through the threshold measurement, to test the machine. Its weights are seeded, not trained."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import timm
import torch

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.config import ThresholdSettings
from encoder_probe.experiments.thresholds.measure import ThresholdMeasurement
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.devices import choose_device, timed
from encoder_probe.models.encoders import timm_backend
from encoder_probe.models.encoders.guard import TOLERANCE, cell_error
from encoder_probe.stimuli.protocol import Protocol

_SAMPLES = {"cpu": 80, "cuda": 4000}
_FEW_SAMPLES = 8


def _measure(settings: ThresholdSettings, samples: int, **changes: str) -> tuple[Floats, dict[str, str], float]:
    """sample × cell chords, the provenance, and colours per second."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder = timm_backend.adapt(timm.create_model("resnet18", zero_init_last=False))
    protocol = Protocol(samples=samples, hues=(40, 220), chromas=(20,))
    settings = settings.model_copy(update={"solver": "exact", "precision": "fp32", "protocol": protocol, **changes})
    measurement = ThresholdMeasurement(ModelSpec.parse("timm:resnet18"), encoder, settings)
    _, seconds = timed(partial(list, measurement.run()), measurement.embedder.device)
    result = measurement.result()
    distance = result.arrays["distance"].astype(float)
    return np.sqrt(2 * distance.T), result.provenance, distance.size / seconds


def self_test(settings: ThresholdSettings) -> Iterator[str]:
    """Yields lines for the user. Raises ProbeError where this machine would give wrong numbers."""
    device = choose_device(settings.device)
    yield "ResNet-18 with seeded weights, on 2 cells. Errors are of the chords, in the worse cell."
    few = _measure(settings, _FEW_SAMPLES)[0]  # this warms the device up, too
    if device.type == "cuda":
        error = cell_error(few, _measure(settings, _FEW_SAMPLES, device="cpu")[0]).max()
        if error > TOLERANCE:
            raise ProbeError(f"The GPU's fp32 is {error:.2%} off the CPU's. Try another node, or another torch build.")
        yield f"fp32 is {error:.3%} off the CPU's"
    true, _, rate = _measure(settings, _SAMPLES[device.type])
    yield f"precision=fp32: {rate:.0f} colours/s"
    for precision in ("fp16", "auto") if settings.precision in ("auto", "fp32") else (settings.precision,):
        chords, facts, own_rate = _measure(settings, len(true), precision=precision)
        error, verdict = cell_error(chords, true).max(), facts["precision_guard"]
        figures = f", {error:.3%} off fp32, {own_rate:.0f} colours/s" if facts["precision"] != "fp32" else ""
        yield f"precision={precision}: ran in {facts['precision']}{figures}" + f" ({verdict})" * bool(verdict)
        if error > TOLERANCE:
            raise ProbeError(f"That is more than the {TOLERANCE:.1%} allowed. Use precision=fp32.")
