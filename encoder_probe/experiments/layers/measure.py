"""Runs the solver at each of an encoder's layers, a few cells at a time. All layers share the forward passes."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite, ProbeError, did_you_mean
from encoder_probe.experiments.layers import LayerSettings
from encoder_probe.experiments.thresholds.field import Field, iou
from encoder_probe.experiments.thresholds.guard import Guard
from encoder_probe.experiments.thresholds.held_out import CHECKS, error_estimate
from encoder_probe.experiments.thresholds.measure import SOLVERS, stimuli_for
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import CENTRED
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.store.results import Arrays, Facts
from encoder_probe.wording import some_of

_TRACE_BATCH = 3
_NAMES_IN_A_MESSAGE = 60

OUTPUT = "(output)"
_SAMPLES_IN_FLIGHT = {"cuda": 8000, "cpu": 500}  # which bounds the features held


def _pool(output: Any, batch: int) -> Tensor | None:
    """Give N×C, averaged over positions or tokens. Always a copy: an in-place ReLU may overwrite `output` next."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if (
        not isinstance(output, Tensor)
        or not output.is_floating_point()
        or not 2 <= output.ndim <= 4
        or len(output) != batch
    ):
        return None
    wide = torch.promote_types(output.dtype, torch.float32)
    if output.ndim == 2:
        return output.to(wide, copy=True)
    channels_last = output.ndim == 3 or output.shape[1] == output.shape[2] != output.shape[3]
    return output.mean(dim=tuple(range(1, output.ndim - 1)) if channels_last else (2, 3), dtype=wide)


@contextmanager
def _recording(model: nn.Module, names: Sequence[str], batch: int) -> Iterator[dict[str, Tensor]]:
    """Gather pooled outputs in the order that the layers finish. Of a layer that runs twice, the last."""
    outputs: dict[str, Tensor] = {}

    def record(name: str, _: nn.Module, __: Any, output: Any) -> None:
        outputs.pop(name, None)
        if (pooled := _pool(output, batch)) is not None:
            outputs[name] = pooled

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(model.get_submodule(name).register_forward_hook(partial(record, name)))
        yield outputs


def list_layers(embedder: Embedder) -> dict[str, int]:
    """List every layer that can be probed, in running order, with its width."""
    model = embedder.encoder.model
    grey = torch.full((_TRACE_BATCH, 3), 0.5, device=embedder.device)
    with (
        _recording(model, [name for name, _ in model.named_modules() if name], _TRACE_BATCH) as outputs,
        torch.no_grad(),
    ):
        embedder.forward(grey)
    return {name: pooled.shape[1] for name, pooled in outputs.items()}


def blocks_among(model: nn.Module, layers: Sequence[str]) -> list[str]:
    """Find the innermost composite members of the model's lists and sequences; failing those, its plain layers."""
    composite = {name for name in layers if list(model.get_submodule(name).children())}
    members = [
        name
        for name in layers
        if name in composite and isinstance(model.get_submodule(name.rpartition(".")[0]), nn.ModuleList | nn.Sequential)
    ]
    blocks = [name for name in members if not any(other.startswith(f"{name}.") for other in members)]
    return blocks if len(blocks) > 1 else [name for name in layers if name not in composite]


def describe_layers(encoder: Encoder) -> str:
    layers = list_layers(Embedder(encoder, torch.device("cpu"), "fp32", None))
    blocks = blocks_among(encoder.model, list(layers))
    lines = [f"  {name}  ({width} wide{', a block' if name in blocks else ''})" for name, width in layers.items()]
    return "\n".join(lines) or "  It has no inner layers."


def choose_layers(embedder: Embedder, names: Sequence[str] | None, count: int) -> dict[str, float]:
    """Choose the named layers, or `count` evenly spaced blocks, each with the share of the model's layers
    run by then.
    """
    layers = list(list_layers(embedder))
    for name in names or ():
        if name not in layers:
            valid = some_of(layers, _NAMES_IN_A_MESSAGE)
            raise ProbeError(
                f"It has no layer {name!r}.{did_you_mean(name, layers)} stage=list_layers lists all: {valid}"
            )
    if names is None:
        blocks = blocks_among(embedder.encoder.model, layers)
        names = [
            blocks[index] for index in np.linspace(0, len(blocks) - 1, min(count, len(blocks))).round().astype(int)
        ]
    return {name: (place + 1) / (len(layers) + 1) for place, name in enumerate(layers) if name in names}


class Taps:
    """Embeds each colour once for all layers, and keeps the pooled features until `forget`."""

    def __init__(self, embedder: Embedder, names: Sequence[str]) -> None:
        self._known: dict[bytes, Tensor] = {}
        self._widths: list[int] = []
        readout = embedder.encoder.readout_fn

        def all_layers(model: nn.Module, images: Tensor) -> Tensor:
            with _recording(model, names, len(images)) as outputs:
                output = readout(model, images)
            parts = [*(outputs[name] for name in names), output]
            self._widths = [part.shape[-1] for part in parts]
            return torch.cat(parts, dim=1)

        self.embedder = embedder.changed(encoder=replace(embedder.encoder, readout_fn=all_layers))

    def embed(self, srgb: Tensor, layer: int) -> Tensor:
        """Give one layer's features."""
        keys = [color.tobytes() for color in srgb.cpu().numpy()]
        if new := [index for index, key in enumerate(keys) if key not in self._known]:
            rows = self.embedder.embed(srgb[new])
            self._known.update(zip((keys[index] for index in new), rows, strict=True))
        own = slice(sum(self._widths[:layer]), sum(self._widths[: layer + 1]))
        return torch.stack([self._known[key][own] for key in keys])

    def split(self, features: Tensor) -> tuple[Tensor, ...]:
        return features.split(self._widths, dim=1)

    def forget(self) -> None:
        self._known.clear()


def _solve(taps: Taps, stimuli: Stimuli, solver: str, arrays: Arrays) -> Iterator[float]:
    """Do the unfinished cells. A layer with an all-zero or non-finite feature has no direction, and scores NaN."""
    scores = arrays["iou"]
    done = arrays["done"]
    wanted = max(1, _SAMPLES_IN_FLIGHT[taps.embedder.device.type] // stimuli.protocol.samples)
    while cells := np.flatnonzero(~done)[:wanted].tolist():
        taps.forget()
        few = stimuli.take(cells)
        for layer in range(len(scores)):
            found = Field.empty(few)
            with suppress(NonFinite):
                for _ in SOLVERS[solver](taps.embedder, few, found, partial(taps.embed, layer=layer)):
                    yield float(done.mean())
                scores[layer, cells] = iou(found.distance, few.inside)
                arrays["checks"][layer, cells] = found.checks
                arrays["interpolated"][layer, cells] = (~found.measured).sum(axis=1)
        if np.isnan(scores[-1, cells]).any():
            raise NonFinite
        done[cells] = True
        yield float(done.mean())


def measure(embedder: Embedder, settings: LayerSettings, arrays: Arrays) -> Generator[float, None, Facts]:
    """Score every layer, and return the error estimate of the one where it is largest."""
    stimuli = stimuli_for(embedder, build_stimuli(settings.protocol))
    depths = (
        {} if embedder.encoder.is_baseline else choose_layers(embedder, settings.layers.names, settings.layers.count)
    )
    taps = Taps(embedder, list(depths))
    shape = (len(depths) + 1, settings.protocol.cells)
    if "done" not in arrays:
        arrays |= {
            "layer_name": np.array([*depths, OUTPUT]),
            "depth": np.array([*depths.values(), 1.0]),
            "iou": np.full(shape, np.nan),
            "done": np.zeros(settings.protocol.cells, dtype=bool),
            "checks": np.zeros(shape, CHECKS),
            "interpolated": np.zeros(shape, dtype=int),
        }

    def keep(cell: int, chords: Floats) -> None:
        arrays["iou"][:, cell] = iou(embedder.distance(torch.from_numpy(chords.T)).numpy(), stimuli.inside[cell])
        arrays["done"][cell] = True

    facts: Facts = {}
    if settings.precision in CENTRED:
        facts = yield from Guard(taps.embedder, stimuli, settings.precision, taps.split).run(
            ~arrays["done"], keep, arrays
        )
    yield from _solve(taps, stimuli, settings.solver, arrays)
    by_layer = zip(arrays["checks"], arrays["interpolated"], strict=True)
    estimates = [error_estimate(*each, stimuli.inside.sum(axis=1)) for each in by_layer]
    return facts | {name: max(each[name] for each in estimates) for name in estimates[0]}
