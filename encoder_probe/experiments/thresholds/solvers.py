"""The exact solver embeds every distinct colour. The adaptive one embeds a few, and interpolates the rest.

A cell's result depends on that cell alone, until some cell is flagged.
docs/reference/solvers.md has the method and its error.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from encoder_probe.errors import NonFinite
from encoder_probe.experiments.thresholds import held_out
from encoder_probe.experiments.thresholds.cell_search import CellSearch
from encoder_probe.experiments.thresholds.field import Field, Palette
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.cells import Stimuli

Embed = Callable[[Tensor], Tensor]  # N×3 sRGB on the device to N×D, in place of the embedder's own

CELLS_IN_FLIGHT = (4, 128)  # least and most


def solve_exact(embedder: Embedder, stimuli: Stimuli, field: Field, embed: Embed | None = None) -> Iterator[float]:
    """Fill `field`, yielding the share done after each step. Batches run on across cells."""
    embed = embed or embedder.embed
    palette = Palette.of(stimuli)
    colors = torch.from_numpy(palette.srgb).to(embedder.device)
    references = int(palette.reference.max()) + 1
    origins = embedder.points(embed(colors[:references]))

    # The samples still to do, sorted by colour, so that a run of colours is a run of samples.
    todo = np.flatnonzero(np.isnan(field.distance))
    todo = todo[np.argsort(palette.sample.flat[todo], kind="stable")]
    color = palette.sample.flat[todo]
    origin = palette.reference[todo // palette.sample.shape[1]]
    color_on_device, origin_on_device = (torch.from_numpy(a).to(embedder.device) for a in (color, origin))

    done = 0
    while done < len(todo):
        first = int(color[done])
        if first < references:
            first = 0
            points = origins
        else:
            step = slice(first, first + embedder.step)
            points = embedder.points(embed(colors[step]))
        run = slice(done, int(np.searchsorted(color, first + len(points))))
        chord = torch.linalg.vector_norm(points[color_on_device[run] - first] - origins[origin_on_device[run]], dim=1)
        distance = embedder.distance(chord).cpu().numpy()
        if not np.isfinite(distance).all():
            raise NonFinite
        field.measured.flat[todo[run]] = True
        field.distance.flat[todo[run]] = distance
        done = run.stop
        yield 1 - (len(todo) - done) / field.distance.size


def solve_adaptive(embedder: Embedder, stimuli: Stimuli, field: Field, embed: Embed | None = None) -> Iterator[float]:
    """Fill `field`, yielding the share done after each step."""
    embed = embed or embedder.embed
    if not field.checks["flagged"].any():
        yield from _solve(embedder, embed, stimuli, field, held_out.FEW)
    if field.checks["flagged"].any():  # an encoder with one flaw is likely to have more
        field.forget(~field.measured.all(axis=1) & (field.checks["drawn"] < held_out.MANY) & ~field.checks["flagged"])
        yield from _solve(embedder, embed, stimuli, field, held_out.MANY)
    yield 1


def _solve(embedder: Embedder, embed: Embed, stimuli: Stimuli, field: Field, held: int) -> Iterator[float]:
    """Advance several cells together to fill the batches. A settled one makes room for the next."""
    palette = Palette.of(stimuli)
    sizes = stimuli.inside.sum(axis=1)
    waiting = np.flatnonzero(field.unfinished).tolist()
    users = np.zeros(len(palette.srgb), dtype=int)  # unfinished cells that have the colour
    for index in waiting:
        users[np.append(palette.reference[index], palette.sample[index])] += 1
    in_flight = int(np.clip(embedder.step, *CELLS_IN_FLIGHT))
    embedded = field.embeddings
    thread_pools = ThreadpoolController()

    cells: list[CellSearch] = []
    while cells or waiting:
        while waiting and len(cells) < in_flight:
            index = waiting.pop(0)
            cells.append(CellSearch(index, palette, int(sizes[index]), held))
        missing = list(dict.fromkeys(color for cell in cells for color in cell.wanted if color not in embedded))
        if len(missing) > embedder.step:  # the odd ones wait for a later round, which fills their batch
            del missing[len(missing) - len(missing) % embedder.step :]
        while missing:
            colors = missing[: embedder.step]
            missing = missing[embedder.step :]
            embeddings = embed(torch.from_numpy(palette.srgb[colors]).to(embedder.device)).cpu()
            if not torch.isfinite(embedder.points(embeddings)).all():
                raise NonFinite
            embedded.update(zip(colors, embeddings.numpy(), strict=True))
            yield 1 - (len(waiting) + len(cells)) / len(sizes)
        with thread_pools.limit(limits=1, user_api="blas"):  # more would spin on, and slow the model
            for cell in (each for each in cells if embedded.keys() >= set(each.wanted)):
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
