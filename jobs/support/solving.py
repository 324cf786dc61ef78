"""A solver by itself, with no guard and no provenance."""

from encoder_probe.experiments.thresholds.field import Field
from encoder_probe.experiments.thresholds.measure import SOLVERS
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.cells import Stimuli


def solve(solver: str, embedder: Embedder, stimuli: Stimuli) -> Field:
    field = Field.empty(stimuli)
    for _ in SOLVERS[solver](embedder, stimuli, field):
        pass
    return field
