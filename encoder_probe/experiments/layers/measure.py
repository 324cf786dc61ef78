"""Runs the solver at each of an encoder's layers, a few cells at a time. All layers share the forward passes."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite
from encoder_probe.experiments.layers import LayerSettings
from encoder_probe.experiments.layers.taps import OUTPUT, Taps, choose_layers
from encoder_probe.experiments.thresholds.field import Field, iou
from encoder_probe.experiments.thresholds.guard import Guard
from encoder_probe.experiments.thresholds.held_out import CHECKS, error_estimate
from encoder_probe.experiments.thresholds.measure import SOLVERS, stimuli_for
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import CENTRED
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.store.results import Arrays, Facts

_SAMPLES_IN_FLIGHT = {"cuda": 8000, "cpu": 500}  # which bounds the features held


def _solve(taps: Taps, stimuli: Stimuli, solver: str, arrays: Arrays) -> Iterator[float]:
    """Do the unfinished cells. A layer with an all-zero or non-finite feature has no direction, and scores NaN."""
    scores = arrays["iou"]
    done = arrays["done"]
    solve = SOLVERS[solver]
    cells_at_once = max(1, _SAMPLES_IN_FLIGHT[taps.embedder.device.type] // stimuli.protocol.samples)
    while cells := np.flatnonzero(~done)[:cells_at_once].tolist():
        taps.forget()
        batch = stimuli.take(cells)
        for layer in range(len(scores)):
            field = Field.empty(batch)
            with suppress(NonFinite):
                for _ in solve(taps.embedder, batch, field, partial(taps.embed, layer=layer)):
                    yield float(done.mean())
                scores[layer, cells] = iou(field.distance, batch.inside)
                arrays["checks"][layer, cells] = field.checks
                arrays["interpolated"][layer, cells] = field.interpolated_counts
        if np.isnan(scores[-1, cells]).any():  # the model's own output must have a direction
            raise NonFinite
        done[cells] = True
        yield float(done.mean())


def _empty_arrays(depths: dict[str, float], cells: int) -> Arrays:
    """Make the arrays for these layers, and after them the model's output."""
    shape = (len(depths) + 1, cells)
    return {
        "layer_name": np.array([*depths, OUTPUT]),
        "depth": np.array([*depths.values(), 1.0]),
        "iou": np.full(shape, np.nan),
        "done": np.zeros(cells, dtype=bool),
        "checks": np.zeros(shape, CHECKS),
        "interpolated": np.zeros(shape, dtype=int),
    }


def _largest_errors(arrays: Arrays, stimuli: Stimuli) -> Facts:
    """Estimate the solver's error in each layer, and keep the largest of each figure."""
    region_sizes = stimuli.inside.sum(axis=1)
    by_layer = zip(arrays["checks"], arrays["interpolated"], strict=True)
    estimates = [error_estimate(checks, interpolated, region_sizes) for checks, interpolated in by_layer]
    return {name: max(estimate[name] for estimate in estimates) for name in estimates[0]}


def measure(embedder: Embedder, settings: LayerSettings, arrays: Arrays) -> Generator[float, None, Facts]:
    """Score every layer, and return the error estimate of the one where it is largest."""
    stimuli = stimuli_for(embedder, build_stimuli(settings.protocol))
    depths = {}
    if not embedder.encoder.is_baseline:
        depths = choose_layers(embedder, settings.layers.names, settings.layers.count)
    taps = Taps(embedder, list(depths))
    if "done" not in arrays:
        arrays |= _empty_arrays(depths, settings.protocol.cells)

    def keep(cell: int, chords: Floats) -> None:
        distance = embedder.distance(torch.from_numpy(chords.T)).numpy()
        arrays["iou"][:, cell] = iou(distance, stimuli.inside[cell])
        arrays["done"][cell] = True

    facts: Facts = {}
    if settings.precision in CENTRED:
        guard = Guard(taps.embedder, stimuli, settings.precision, taps.split)
        facts = yield from guard.run(~arrays["done"], keep, arrays)
    yield from _solve(taps, stimuli, settings.solver, arrays)
    return facts | _largest_errors(arrays, stimuli)
