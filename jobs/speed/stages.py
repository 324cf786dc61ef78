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
class Timed:
    stage: EncoderStage[Any]
    images: Callable[[Arrays], int]  # those that count, from the result
    least_share: float
    most_images: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    encoder: str = ""  # where the stage needs a kind of its own


def _patterns(arrays: Arrays) -> int:
    return int(np.isfinite(arrays["chord"]).sum()) + len(arrays["probes"])


def _views(_: Arrays) -> int:
    return int(discrimination.DiscriminationSettings.parse(_ONE_VARIATION).passes())


def _trips(arrays: Arrays) -> int:
    return int(arrays["delta_e"].size + arrays["held_out_delta_e"].size)


STAGES = {
    "spatial": Timed(spatial.STAGE, _patterns, 0.85),
    "discrimination": Timed(discrimination.STAGE, _views, 0.9, 3000, _ONE_VARIATION),
    "words": Timed(
        words.STAGE,
        lambda arrays: len(arrays["srgb"]),
        0.9,
        settings={"naming": {"templates": ["{}"]}},
        encoder="hf:google/siglip-base-patch16-224",
    ),
    "roundtrip": Timed(
        roundtrip.STAGE,
        _trips,
        0.9,
        settings={"input_size": 64, "batch_size": 16, "roundtrip": {"steps": 4, "trips": 3}},
        encoder="diffusers:stabilityai/sd-vae-ft-mse",
    ),
}


def rates_of(own: Timed, spec: str, device: torch.device) -> tuple[int, float, float, float]:
    """Give the stage's images, and the images a second of all three.

    The others run between its steps, against drift.
    """
    settings = own.stage.settings.parse({"encoder": spec, "device": device.type, "precision": "fp32", **own.settings})
    encoder = loading.load(model := settings.named()[0], settings)
    start = perf_counter()
    measurement = Identified(model, encoder, settings).measurement(settings)
    ready = encoder.normalise(torch.rand(measurement.embedder.batch_size, 3, *encoder.size, device=device))
    others: dict[Callable[[], object], list[float]] = {
        lambda: encoder.readout_fn(encoder.model, ready): [],
        lambda: encoder.readout_fn(encoder.model, ready[:1]): [],
    }
    kernels = cpu_kernels(device)
    if text := encoder.text:
        tokens = text.tokens(["dark red"] * _PROMPTS, device)
        others[lambda: text.forward(encoder.model, tokens)] = []
    for step, _ in enumerate(measurement.steps(own.stage.measure)):
        for work, seconds in others.items() if step % _STEPS_BETWEEN_SAMPLES == 0 else ():
            with computing_in("fp32", device), kernels:
                seconds.append(timed(work, device)[1])
    bare, loop, *of_text = others.values()
    own_seconds = perf_counter() - start - sum(map(sum, others.values()))
    for seconds in of_text:  # the prompts' time at the bare rate; any more counts against the images
        own_seconds -= measurement.arrays["name_error"].size * fmean(seconds) / _PROMPTS
    images = own.images(measurement.arrays)
    return images, images / own_seconds, len(ready) * len(bare) / sum(bare), len(loop) / sum(loop)


def run(stage: str, device: torch.device, specs: Mapping[str, str]) -> list[Target]:
    own = STAGES[stage]
    titles = (f"{stage}: images a second", "bare batches", "one at a time")
    rows = []
    targets = []
    for name, spec in ({own.encoder: own.encoder} if own.encoder else specs).items():
        images, *rates = rates_of(own, spec, device)
        rows.append({"encoder": name, "images": images} | dict(zip(titles, map("{:.1f}".format, rates), strict=True)))
        targets.append(Target(f"{name}: {stage}'s share of the bare rate", rates[0] / rates[1], "≥", own.least_share))
        if own.most_images:
            targets.append(Target(f"{name}: {stage}'s passes", images, "≤", own.most_images))
    print_rows(rows)
    return targets
