"""A stage's rate, beside the bare batched forward pass and a loop over single images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np
import torch

from encoder_probe.experiments import discrimination, roundtrip, spatial, words
from encoder_probe.models.cpu_kernels import cpu_kernels
from encoder_probe.models.devices import computing_in, timed
from encoder_probe.models.encoders import loading
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stages.measuring import Identified
from encoder_probe.store.results import Arrays
from jobs.speed.targets import Target
from jobs.support.markdown import print_rows

_STEPS_BETWEEN_SAMPLES = 8
_PROMPTS = 32
_ONE_VARIATION = {"discrimination": {"variations": ["place"]}}


@dataclass(frozen=True)
class TimedStage:
    stage: EncoderStage[Any]
    images: Callable[[Arrays], int]  # counts the images that the stage embedded, from its result
    least_share: float  # of the bare rate
    most_images: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    encoder: str = ""  # for a stage that needs a special kind of model


def _patterns(arrays: Arrays) -> int:
    return int(np.isfinite(arrays["chord"]).sum()) + len(arrays["probes"])


def _views(_: Arrays) -> int:
    return int(discrimination.DiscriminationSettings.parse(_ONE_VARIATION).passes())


def _trips(arrays: Arrays) -> int:
    return int(arrays["delta_e"].size + arrays["held_out_delta_e"].size)


STAGES = {
    "spatial": TimedStage(spatial.STAGE, _patterns, least_share=0.85),
    "discrimination": TimedStage(
        discrimination.STAGE, _views, least_share=0.9, most_images=3000, settings=_ONE_VARIATION
    ),
    "words": TimedStage(
        words.STAGE,
        lambda arrays: len(arrays["srgb"]),
        least_share=0.9,
        settings={"naming": {"templates": ["{}"]}},
        encoder="hf:google/siglip-base-patch16-224",
    ),
    "roundtrip": TimedStage(
        roundtrip.STAGE,
        _trips,
        least_share=0.9,
        settings={"input_size": 64, "batch_size": 16, "roundtrip": {"steps": 4, "trips": 3}},
        encoder="diffusers:stabilityai/sd-vae-ft-mse",
    ),
}


@dataclass(frozen=True)
class Rates:
    """How many images a stage embedded, and the images a second of the stage and of its two yardsticks."""

    images: int
    stage: float
    bare: float
    one_at_a_time: float

    @property
    def share(self) -> float:
        return self.stage / self.bare


def rates_of(timed_stage: TimedStage, spec: str, device: torch.device) -> Rates:
    """Time the stage. The yardsticks run between its steps, so a drift in the machine's speed affects all alike."""
    stage = timed_stage.stage
    settings = stage.settings.parse(
        {"encoder": spec, "device": device.type, "precision": "fp32", **timed_stage.settings}
    )
    model = settings.named()[0]
    encoder = loading.load(model, settings)
    start = perf_counter()
    measurement = Identified(model, encoder, settings).measurement(settings)
    batch = encoder.normalise(torch.rand(measurement.embedder.batch_size, 3, *encoder.size, device=device))
    yardsticks: dict[str, Callable[[], object]] = {
        "bare": lambda: encoder.readout_fn(encoder.model, batch),
        "single": lambda: encoder.readout_fn(encoder.model, batch[:1]),
    }
    kernels = cpu_kernels(device)
    if text := encoder.text:
        tokens = text.tokens(["dark red"] * _PROMPTS, device)
        yardsticks["text"] = lambda: text.forward(encoder.model, tokens)
    seconds: dict[str, list[float]] = {name: [] for name in yardsticks}
    for step, _ in enumerate(measurement.steps(stage.measure)):
        if step % _STEPS_BETWEEN_SAMPLES == 0:
            for name, work in yardsticks.items():
                with computing_in("fp32", device), kernels:
                    seconds[name].append(timed(work, device)[1])
    stage_seconds = perf_counter() - start - sum(map(sum, seconds.values()))
    if text:  # take off the prompts' time at the bare rate; any more counts against the images
        stage_seconds -= measurement.arrays["name_error"].size * fmean(seconds["text"]) / _PROMPTS
    images = timed_stage.images(measurement.arrays)
    return Rates(
        images,
        stage=images / stage_seconds,
        bare=len(batch) * len(seconds["bare"]) / sum(seconds["bare"]),
        one_at_a_time=len(seconds["single"]) / sum(seconds["single"]),
    )


def run(stage: str, device: torch.device, specs: Mapping[str, str]) -> list[Target]:
    timed_stage = STAGES[stage]
    if timed_stage.encoder:
        specs = {timed_stage.encoder: timed_stage.encoder}
    rows = []
    targets = []
    for name, spec in specs.items():
        rates = rates_of(timed_stage, spec, device)
        rows.append(
            {
                "encoder": name,
                "images": rates.images,
                f"{stage}: images a second": f"{rates.stage:.1f}",
                "bare batches": f"{rates.bare:.1f}",
                "one at a time": f"{rates.one_at_a_time:.1f}",
            }
        )
        targets.append(Target(f"{name}: {stage}'s share of the bare rate", rates.share, "≥", timed_stage.least_share))
        if timed_stage.most_images:
            targets.append(Target(f"{name}: {stage}'s passes", rates.images, "≤", timed_stage.most_images))
    print_rows(rows)
    return targets
