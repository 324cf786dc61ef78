"""Measures one encoder's distances in every cell."""

from collections.abc import Generator
from dataclasses import replace

import torch

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.experiments.thresholds.field import Field
from encoder_probe.experiments.thresholds.guard import Guard
from encoder_probe.experiments.thresholds.held_out import error_estimate
from encoder_probe.experiments.thresholds.solvers import solve_adaptive, solve_exact
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import CENTRED
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.store.results import Arrays, Facts

SOLVERS = {"adaptive": solve_adaptive, "exact": solve_exact}


def stimuli_for(embedder: Embedder, stimuli: Stimuli) -> Stimuli:
    """Leave the pictures out for a baseline, which is shown none."""
    if embedder.scene.is_flat:
        return replace(stimuli, protocol=stimuli.protocol.with_scene("flat"))
    return stimuli


def measure(
    embedder: Embedder, settings: ThresholdSettings, arrays: Arrays, stimuli: Stimuli | None = None
) -> Generator[float, None, Facts]:
    """Try the cells in centred half precision if that is asked for, and let the solver do all that are left."""
    stimuli = stimuli_for(embedder, stimuli or build_stimuli(settings.protocol))
    field = Field.from_arrays(arrays) if "distance" in arrays else Field.empty(stimuli)
    arrays |= field.to_arrays()

    def keep(cell: int, chords: Floats) -> None:
        field.measured[cell] = True
        field.distance[cell] = embedder.distance(torch.from_numpy(chords[:, 0])).numpy()

    facts: Facts = {}
    if settings.precision in CENTRED:
        guard = Guard(embedder, stimuli, settings.precision)
        facts = yield from guard.run(field.unfinished, keep, arrays)
    if field.unfinished.any():
        for share in SOLVERS[settings.solver](embedder, stimuli, field):
            arrays |= field.to_arrays()
            yield share
    del arrays["colors"], arrays["embeddings"]
    return facts | error_estimate(field.checks, field.interpolated_counts, stimuli.inside.sum(axis=1))
