"""The spatial stage's rate, beside the bare batched forward pass and a loop over single images."""

from collections.abc import Callable, Mapping
from itertools import cycle
from time import perf_counter

import torch

from encoder_probe.experiments.spatial import SpatialSettings
from encoder_probe.experiments.spatial.measure import measure
from encoder_probe.models.devices import computing_in, timed
from encoder_probe.models.encoders import loading
from encoder_probe.stages.measuring import Identified
from encoder_probe.stimuli.spatial.conditions import conditions, example
from jobs.markdown import print_rows
from jobs.speed.targets import Target

_STEPS_BETWEEN_SAMPLES = 8


def _rates(spec: str, device: torch.device) -> tuple[int, float, float, float]:
    """Give the stage's images, and the images a second of all three.

    The others run between its steps, against drift.
    """
    settings = SpatialSettings.parse({"encoder": spec, "device": device.type, "precision": "fp32"})
    encoder = loading.load(model := settings.named()[0], settings)
    shown = cycle(conditions(settings.spatial.tests))
    start = perf_counter()
    measurement = Identified(model, encoder, settings).measurement(settings)
    ready = encoder.normalise(torch.rand(measurement.embedder.batch_size, 3, *encoder.size, device=device))

    def single() -> None:
        for _ in range(4):
            image = torch.tensor(example(condition := next(shown), condition.human, encoder.size), dtype=torch.float32)
            encoder(image.permute(2, 0, 1)[None].to(device)).cpu()

    others: dict[Callable[[], object], list[float]] = {lambda: encoder.readout_fn(encoder.model, ready): [], single: []}
    for step, _ in enumerate(measurement.steps(measure)):
        for work, seconds in others.items() if step % _STEPS_BETWEEN_SAMPLES == 0 else ():
            with computing_in("fp32", device):
                seconds.append(timed(work, device)[1])
    bare, loop = others.values()
    own_seconds = perf_counter() - start - sum(bare) - sum(loop)
    images = int(torch.tensor(measurement.arrays["chord"]).isfinite().sum()) + len(measurement.arrays["probes"])
    return images, images / own_seconds, len(ready) * len(bare) / sum(bare), 4 * len(loop) / sum(loop)


def run(device: torch.device, specs: Mapping[str, str]) -> list[Target]:
    found = {name: _rates(spec, device) for name, spec in specs.items()}
    titles = ("stage: images a second", "bare batches", "one at a time")
    print_rows(
        [
            {"encoder": name, "test images": images}
            | {title: f"{rate:.1f}" for title, rate in zip(titles, rates, strict=True)}
            for name, (images, *rates) in found.items()
        ]
    )
    return [
        Target(f"{name}: spatial's share of the bare rate", rates[1] / rates[2], "≥", 0.85)
        for name, rates in found.items()
    ]
