"""The solver that embeds a few colours per cell, interpolates the rest, and tests its own predictions.

A cell's result depends on that cell alone, until some cell is flagged. docs/solvers.md has the method and its error.
"""

from collections.abc import Iterator

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from encoder_probe.errors import NonFinite
from encoder_probe.experiments.thresholds import held_out
from encoder_probe.experiments.thresholds.cell_search import CellSearch
from encoder_probe.experiments.thresholds.field import Field, Palette
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.cells import Stimuli

CELLS_IN_FLIGHT = (4, 128)  # least and most


def solve_adaptive(embedder: Embedder, stimuli: Stimuli, field: Field) -> Iterator[float]:
    """Fills `field`, yielding the share done after each step."""
    if not field.checks["flagged"].any():
        yield from _solve(embedder, stimuli, field, held_out.FEW)
    if field.checks["flagged"].any():  # an encoder with one flaw is likely to have more
        field.forget(~field.measured.all(axis=1) & (field.checks["drawn"] < held_out.MANY) & ~field.checks["flagged"])
        yield from _solve(embedder, stimuli, field, held_out.MANY)
    yield 1


def _solve(embedder: Embedder, stimuli: Stimuli, field: Field, held: int) -> Iterator[float]:
    """Several cells advance together to fill the batches, and a settled one makes room for the next."""
    palette = Palette.of(stimuli)
    sizes = stimuli.inside.sum(axis=1)
    waiting = np.flatnonzero(np.isnan(field.distance).any(axis=1)).tolist()
    users = np.zeros(len(palette.srgb), dtype=int)  # unfinished cells that have the colour
    for index in waiting:
        users[np.append(palette.reference[index], palette.sample[index])] += 1
    in_flight, embedded = int(np.clip(embedder.step, *CELLS_IN_FLIGHT)), field.embeddings
    thread_pools = ThreadpoolController()

    cells: list[CellSearch] = []
    while cells or waiting:
        while waiting and len(cells) < in_flight:
            index = waiting.pop(0)
            cells.append(CellSearch(index, palette, int(sizes[index]), held))
        missing = list(dict.fromkeys(color for cell in cells for color in cell.wanted if color not in embedded))
        while missing:
            colors, missing = missing[: embedder.step], missing[embedder.step :]
            embeddings = embedder.embed(torch.from_numpy(palette.srgb[colors]).to(embedder.device)).cpu()
            if not torch.isfinite(embedder.points(embeddings)).all():
                raise NonFinite
            embedded.update(zip(colors, embeddings.numpy(), strict=True))
            yield 1 - (len(waiting) + len(cells)) / len(sizes)
        with thread_pools.limit(limits=1, user_api="blas"):  # more would spin on, and slow the model
            for cell in cells:
                embeddings = torch.from_numpy(np.stack([embedded[color] for color in cell.wanted]))
                cell.take(embedder.points(embeddings).numpy())
                field.checks["flagged"][cell.index] |= cell.flagged
        if held == held_out.FEW and any(cell.flagged for cell in cells):
            return
        for cell in (each for each in cells if each.settled):
            field.checks[cell.index] = (held, *cell.checks, cell.flagged)
            field.measured[cell.index] = np.isin(cell.sample_rows, [*cell.known, *cell.held])
            field.distance[cell.index] = embedder.distance(torch.from_numpy(cell.chords)).numpy()[cell.sample_rows]
            users[cell.ids] -= 1
        for color in [color for color in embedded if not users[color]]:
            del embedded[color]
        cells = [cell for cell in cells if not cell.settled]
