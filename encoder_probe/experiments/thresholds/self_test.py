"""Runs a small model through the threshold measurement, to test the machine. Its weights are seeded, not trained."""

from collections.abc import Iterator

import timm
import torch

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds import ThresholdSettings, choose_precision
from encoder_probe.experiments.thresholds.field import as_length
from encoder_probe.experiments.thresholds.guard import TOLERANCE, cell_error
from encoder_probe.experiments.thresholds.measure import measure
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.devices import choose_device, timed
from encoder_probe.models.encoders.backends import timm_backend
from encoder_probe.stages.measuring import Identified
from encoder_probe.stimuli.protocol import Protocol, SceneSettings
from encoder_probe.store.results import Result

_SAMPLES = {"cpu": 80, "cuda": 4000}
_FEW_SAMPLES = 8


def _measure(settings: ThresholdSettings, samples: int, **changes: str) -> tuple[Result, float]:
    """Measure two cells in the sweep's scene. Give the result, and the forward passes per second."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder = timm_backend.adapt(timm.create_model("resnet18", zero_init_last=False))
    scene = {name: getattr(settings.protocol, name) for name in SceneSettings.model_fields}
    protocol = Protocol(samples=samples, hues=(40, 220), chromas=(20,)).model_copy(update=scene)
    settings = settings.model_copy(update={"solver": "exact", "precision": "fp32", "protocol": protocol, **changes})
    measurement = Identified(ModelSpec.parse("timm:resnet18"), encoder, settings).measurement(settings)
    steps = measurement.steps(measure)
    _, seconds = timed(lambda: list(steps), measurement.embedder.device)
    result = measurement.result
    return result, result.arrays["measured"].sum() / seconds


def _error(result: Result, true: Result) -> float:
    """Give the error of the chords that were measured, in the worse cell."""
    chords = as_length(result.arrays["distance"], "cosine")
    true_chords = as_length(true.arrays["distance"], "cosine")
    errors = []
    for cell, is_measured in enumerate(result.arrays["measured"]):
        errors.append(cell_error(chords[cell, is_measured], true_chords[cell, is_measured]))
    return max(errors)


def self_test(settings: ThresholdSettings) -> Iterator[str]:
    """Yield lines for the user. Raise ProbeError where this machine would give wrong numbers."""
    device = choose_device(settings.device)
    yield "ResNet-18 with seeded weights, on 2 cells. Errors are of the chords, in the worse cell."
    on_device, _ = _measure(settings, _FEW_SAMPLES)  # this warms the device up, too
    if device.type == "cuda":
        on_cpu, _ = _measure(settings, _FEW_SAMPLES, device="cpu")
        error = _error(on_device, on_cpu)
        if error > TOLERANCE:
            raise ProbeError(f"The GPU's fp32 is {error:.2%} off the CPU's. Try another node, or another torch build.")
        yield f"fp32 is {error:.3%} off the CPU's"
    true, rate = _measure(settings, _SAMPLES[device.type])
    yield f"solver=exact precision=fp32: {rate:.0f} colours/s"
    # Under `auto`, a sweep's models may take either solver.
    solvers = ["exact", "adaptive"] if settings.solver == "auto" else [settings.solver]
    for solver in solvers:
        precision = choose_precision(settings.precision, solver, on_gpu=device.type == "cuda")
        if solver == "exact" and precision == "fp32":
            continue  # it has just run
        result, rate = _measure(settings, _SAMPLES[device.type], solver=solver, precision=settings.precision)
        error = _error(result, true)
        facts = result.provenance
        figures = f"ran in {facts.precision}, {error:.3%} off fp32, {rate:.0f} colours/s"
        verdict = f" ({facts.precision_guard})" if facts.precision_guard else ""
        yield f"solver={solver} precision={settings.precision}: {figures}{verdict}"
        if error > TOLERANCE:
            raise ProbeError(f"That is more than the {TOLERANCE:.1%} allowed. Use precision=fp32.")
