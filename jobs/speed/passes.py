"""A pass of flat patches through each architecture, beside the library's model as it comes. The weights are random."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import NamedTuple

import torch

from encoder_probe.models.devices import computing_in, timed
from encoder_probe.models.encoders.embedder import Embedder, relative_error
from encoder_probe.models.encoders.usage import usage
from encoder_probe.stimuli.scenes import fill
from jobs.speed.apart import apart
from jobs.speed.targets import Target
from jobs.support.markdown import print_rows
from jobs.support.random_weights import with_random_weights

_PLAIN_BATCH = 8  # in a larger one, the plain model loses more time to fresh memory
_MOST_IMAGES = 1024
_SECONDS = 1.0  # of timing, for each of the two
_LONG_PASS = 1.0  # seconds; a model that takes more is timed on single images


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Return the shortest of at least two runs, of which the first also warms up."""
    runs: list[float] = []
    while len(runs) < 2 or sum(runs) < _SECONDS:
        runs.append(timed(work, device)[1])
    return min(runs)


class Comparison(NamedTuple):
    plain: float  # seconds an image
    ours: float
    has_flat_maps: bool
    error: float  # of our embedding, relative to the plain one's length
    jump: str


def _compare(spec: str, device: torch.device) -> Comparison:
    torch.manual_seed(0)
    encoder = with_random_weights(spec).to(device)
    colors = torch.rand(_MOST_IMAGES, 3, device=device)
    with computing_in("fp32", device):
        expected, seconds = timed(lambda: encoder.embed_colors(colors[:1]), device)
        is_slow = seconds > _LONG_PASS
        plain_batch_size = 1 if is_slow else _PLAIN_BATCH
        images = encoder.normalise(fill(colors[:plain_batch_size], encoder.size))
        plain = _best_seconds(lambda: encoder.readout_fn(encoder.model, images), device) / len(images)
    embedder = Embedder(encoder, device, "fp32", None)  # only now, since it tunes the allocator
    our_batch_size = 1 if is_slow else embedder.batch_size
    batch = colors[:our_batch_size]
    outputs = []
    ours = _best_seconds(lambda: outputs.append(embedder.embed(batch)), device) / len(batch)
    error = relative_error(outputs[-1][:1], expected)
    return Comparison(plain, ours, bool(encoder.flat_maps), error, usage(encoder).jump)


def _row(spec: str, comparison: Comparison) -> dict[str, str]:
    return {
        "architecture": spec,
        "plain: ms an image": f"{1000 * comparison.plain:.1f}",
        "ours": f"{1000 * comparison.ours:.1f}",
        "speed-up": f"{comparison.plain / comparison.ours:.2f}",
        "flat maps": "yes" if comparison.has_flat_maps else "no",
        "embeddings differ by": f"{comparison.error:.0e}",
        "can jump": comparison.jump,
    }


def run(device: torch.device, specs: Sequence[str]) -> list[Target]:
    comparisons = {spec: apart(_compare, spec, device) for spec in specs}
    print_rows([_row(spec, comparison) for spec, comparison in comparisons.items()])
    speed_ups = [comparison.plain / comparison.ours for comparison in comparisons.values()]
    can_jump = [spec for spec, comparison in comparisons.items() if comparison.jump]
    return [
        Target("a pass's speed-up, geometric mean", geometric_mean(speed_ups), "≥", 2.2),
        Target("a pass's speed-up, least", min(speed_ups), "≥", 1),
        Target("architectures that can jump", len(can_jump), "≤", 0),
    ]
