"""The solver that embeds a few colours per cell, interpolates the rest, and tests its own predictions.

It never sees which samples are inside the human region, only how many. A cell's result depends on
that cell alone. docs/solvers.md has the method and its measured error.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from encoder_probe.encoders.runner import Runner
from encoder_probe.errors import NonFinite
from encoder_probe.thresholds import surrogate
from encoder_probe.thresholds.field import Field, Palette
from encoder_probe.thresholds.stimuli import Stimuli

FIRST_ROUND = 12
LATER_ROUNDS = 4
TESTS_KEPT = 8  # the latest new points, whose prediction errors measure the solver's own
# A cell is settled when the samples expected on the wrong side of the cut could move its IoU by this.
IOU_BUDGET = 0.005
# A field that is unsettled with this share of its colours measured is too rough to interpolate.
GIVE_UP_SHARE = 0.5
MIN_CELLS_IN_FLIGHT = 4
_UNTESTED_ERROR = 0.03  # of the cut; it only steers where the first test is made


class _Cell:
    """Asks for the embeddings of `wanted`, round after round, until that is empty."""

    def __init__(self, index: int, palette: Palette, size: int, device: torch.device) -> None:
        self.index, self.size = index, size
        reference, samples = palette.reference[index], palette.sample[index]
        # The reference, then the samples in their own order: the palette's order depends on other cells.
        ids = np.append(reference, samples)
        _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
        self.ids, self.sample_rows = ids[np.sort(first)], np.argsort(np.argsort(first))[inverse][1:]
        offsets = palette.srgb[self.ids].astype(float) - palette.srgb[reference]
        self.colors = torch.from_numpy(offsets / max(np.linalg.norm(offsets, axis=1).max(), 1e-30)).to(device)
        counts = np.bincount(self.sample_rows, minlength=len(self.ids))
        self.counts = torch.from_numpy(counts).to(device, torch.float64)
        self.chords: Tensor | None = None
        self.known = torch.zeros(1, dtype=torch.long, device=device)
        self.roughness = torch.ones_like(self.counts)
        self.tests = self.counts.new_zeros(2, 0)
        self.tested = 0
        self._extend(torch.ones_like(self.counts), FIRST_ROUND - 1)

    def _extend(self, appeal: Tensor, count: int) -> None:
        count = min(count, len(self.ids) - len(self.known))
        if count:
            self.known = torch.cat([self.known, surrogate.spread_out(self.colors, self.known, appeal, count)])
        self.wanted: list[int] = self.ids[self.known.cpu().numpy()].tolist()

    def take(self, points: Tensor) -> None:
        """`points` are the embeddings of `wanted`, in order."""
        earlier, earlier_roughness = self.chords, self.roughness
        self.chords, self.roughness = surrogate.predict_chords(self.colors, self.known, points)
        new, self.tested = self.known[self.tested :], len(self.known)
        if self.tested == len(self.ids):
            self.wanted = []
            return
        cut = surrogate.cut_between(self.chords, self.counts, self.size)
        if earlier is None:
            error = _UNTESTED_ERROR * cut
        else:
            missed_by = earlier[new] - self.chords[new]
            tests = torch.stack([missed_by, missed_by / earlier_roughness[new].clamp_min(1e-100)])
            self.tests = torch.cat([self.tests, tests], dim=1)[:, -max(TESTS_KEPT, len(new)) :]
            # The tests' own error everywhere, and more where the field is rougher than it was there.
            typical, per_roughness = self.tests.square().mean(dim=1).sqrt()
            error = torch.maximum(typical, per_roughness * self.roughness)
        doubt = (surrogate.side_doubt(self.chords, cut, error) * self.counts).index_fill(0, self.known, 0)
        # Two samples on the wrong sides make one swap, and a swap moves IoU by at most 2 / size.
        if self.tests.shape[1] >= TESTS_KEPT and float(doubt.sum()) / self.size <= IOU_BUDGET:
            self.wanted = []
        elif self.tested >= GIVE_UP_SHARE * len(self.ids):
            self._extend(doubt, len(self.ids))
        else:
            self._extend(doubt, max(LATER_ROUNDS, self.tested // 8))


def solve_adaptive(runner: Runner, stimuli: Stimuli, field: Field) -> Iterator[float]:
    """Fills `field`, yielding the share done after each batch. Several cells advance together to fill them."""
    palette = Palette.of(stimuli)
    sizes = stimuli.inside.sum(axis=1)
    last_use = np.zeros(len(palette.srgb), dtype=int)
    np.maximum.at(last_use, np.column_stack([palette.reference, palette.sample]), np.arange(len(sizes))[:, None])
    todo = np.flatnonzero(np.isnan(field.distance).any(axis=1)).tolist()
    on_device = {color: torch.from_numpy(row).to(runner.device) for color, row in field.embeddings.items()}
    in_flight = max(MIN_CELLS_IN_FLIGHT, min(runner.batch_size // LATER_ROUNDS, 32))

    for start in range(0, len(todo), in_flight):
        cells = [_Cell(index, palette, int(sizes[index]), runner.device) for index in todo[start : start + in_flight]]
        while active := [cell for cell in cells if cell.wanted]:
            missing = list(dict.fromkeys(c for cell in active for c in cell.wanted if c not in on_device))
            while missing:
                batch, missing = missing[: runner.batch_size], missing[runner.batch_size :]
                embeddings = runner.embed(torch.from_numpy(palette.srgb[batch]).to(runner.device))
                if not torch.isfinite(runner.points(embeddings)).all():
                    raise NonFinite
                on_device.update(zip(batch, embeddings, strict=True))
                field.embeddings.update(zip(batch, embeddings.cpu().numpy(), strict=True))
                yield 1 - (len(todo) - start - len(cells) + len(active)) / len(sizes)
            for cell in active:
                cell.take(runner.points(torch.stack([on_device[color] for color in cell.wanted])))
        for cell in cells:
            assert cell.chords is not None
            field.measured[cell.index] = np.isin(cell.sample_rows, cell.known.cpu().numpy())
            field.distance[cell.index] = runner.distance(cell.chords).cpu().numpy()[cell.sample_rows]
        for color in [color for color in on_device if last_use[color] <= cells[-1].index]:
            del on_device[color], field.embeddings[color]
        yield 1 - (len(todo) - start - len(cells)) / len(sizes)
