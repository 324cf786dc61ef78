"""The solvers by name."""

from collections.abc import Callable, Iterator

from encoder_probe.experiments.thresholds.adaptive import solve_adaptive
from encoder_probe.experiments.thresholds.exact import solve_exact
from encoder_probe.experiments.thresholds.field import Field
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.cells import Stimuli

SOLVERS: dict[str, Callable[[Embedder, Stimuli, Field], Iterator[float]]] = {
    "adaptive": solve_adaptive,
    "exact": solve_exact,
}
