"""The solver that embeds every distinct colour."""

from collections.abc import Iterator

import numpy as np
import torch

from encoder_probe.errors import NonFinite
from encoder_probe.experiments.thresholds.field import Field, Palette
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.cells import Stimuli


def solve_exact(embedder: Embedder, stimuli: Stimuli, field: Field) -> Iterator[float]:
    """Fills `field`, yielding the share done after each step. Batches run on across cells."""
    palette = Palette.of(stimuli)
    colors = torch.from_numpy(palette.srgb).to(embedder.device)
    references = int(palette.reference.max()) + 1
    origins = embedder.points(embedder.embed(colors[:references]))

    # The samples still to do, sorted by colour, so that a run of colours is a run of samples.
    todo = np.flatnonzero(np.isnan(field.distance))
    todo = todo[np.argsort(palette.sample.flat[todo], kind="stable")]
    color, origin = palette.sample.flat[todo], palette.reference[todo // palette.sample.shape[1]]
    color_on_device, origin_on_device = (torch.from_numpy(a).to(embedder.device) for a in (color, origin))

    done = 0
    while done < len(todo):
        first = int(color[done])
        if first < references:
            first, points = 0, origins
        else:
            step = slice(first, first + embedder.step)
            points = embedder.points(embedder.embed(colors[step]))
        run = slice(done, int(np.searchsorted(color, first + len(points))))
        chord = torch.linalg.vector_norm(points[color_on_device[run] - first] - origins[origin_on_device[run]], dim=1)
        distance = embedder.distance(chord).cpu().numpy()
        if not np.isfinite(distance).all():
            raise NonFinite
        field.measured.flat[todo[run]] = True
        field.distance.flat[todo[run]] = distance
        done = run.stop
        yield 1 - (len(todo) - done) / field.distance.size
