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
    reference_count = int(palette.reference.max()) + 1  # they come first in the palette
    reference_points = embedder.points(embed(colors[:reference_count]))

    # The samples still to do, sorted by colour, so that a run of colours is a run of samples.
    todo = np.flatnonzero(np.isnan(field.distance))
    todo = todo[np.argsort(palette.sample.flat[todo], kind="stable")]
    color = palette.sample.flat[todo]
    reference = palette.reference[todo // palette.sample.shape[1]]
    color_on_device = torch.from_numpy(color).to(embedder.device)
    reference_on_device = torch.from_numpy(reference).to(embedder.device)

    done = 0
    while done < len(todo):
        first_color = int(color[done])
        if first_color < reference_count:  # these samples have a reference's colour, which is embedded already
            first_color = 0
            points = reference_points
        else:
            batch = colors[first_color : first_color + embedder.step]
            points = embedder.points(embed(batch))
        end = int(np.searchsorted(color, first_color + len(points)))
        run = slice(done, end)
        offsets = points[color_on_device[run] - first_color] - reference_points[reference_on_device[run]]
        chord = torch.linalg.vector_norm(offsets, dim=1)
        distance = embedder.distance(chord).cpu().numpy()
        if not np.isfinite(distance).all():
            raise NonFinite
        field.measured.flat[todo[run]] = True
        field.distance.flat[todo[run]] = distance
        done = end
        yield 1 - (len(todo) - done) / field.distance.size


def solve_adaptive(embedder: Embedder, stimuli: Stimuli, field: Field, embed: Embed | None = None) -> Iterator[float]:
    """Fill `field`, yielding the share done after each step."""
    embed = embed or embedder.embed
    if not field.checks["flagged"].any():
        yield from _solve(embedder, embed, stimuli, field, held_out.FEW)
    if field.checks["flagged"].any():  # an encoder with one flaw is likely to have more
        is_interpolated = ~field.measured.all(axis=1)
        had_few_checks = field.checks["drawn"] < held_out.MANY
        field.forget(is_interpolated & had_few_checks & ~field.checks["flagged"])
        yield from _solve(embedder, embed, stimuli, field, held_out.MANY)
    yield 1


def _missing_colors(cells: list[CellSearch], field: Field, step: int) -> list[int]:
    """List the colours to embed now. Those left over from whole batches wait for a later round to fill theirs."""
    wanted = dict.fromkeys(color for cell in cells for color in cell.wanted)
    missing = [color for color in wanted if color not in field.embeddings]
    if len(missing) <= step:
        return missing
    left_over = len(missing) % step
    return missing[: len(missing) - left_over]


def _embed_into(field: Field, embedder: Embedder, embed: Embed, palette: Palette, colors: list[int]) -> None:
    srgb = torch.from_numpy(palette.srgb[colors]).to(embedder.device)
    embeddings = embed(srgb).cpu()
    if not torch.isfinite(embedder.points(embeddings)).all():
        raise NonFinite
    field.embeddings.update(zip(colors, embeddings.numpy(), strict=True))


def _advance(cell: CellSearch, field: Field, embedder: Embedder) -> None:
    """Take the cell through its next round, if all the colours that it wants are embedded."""
    wanted = cell.wanted
    if not set(wanted) <= field.embeddings.keys():
        return
    embeddings = np.stack([field.embeddings[color] for color in wanted])
    points = embedder.points(torch.from_numpy(embeddings))
    cell.take(points.numpy())
    field.checks["flagged"][cell.index] |= cell.flagged


def _record(cell: CellSearch, field: Field, embedder: Embedder, held_out_count: int) -> None:
    """Copy a settled cell into the field."""
    field.checks[cell.index] = (held_out_count, *cell.checks, cell.flagged)
    field.measured[cell.index] = np.isin(cell.sample_rows, cell.embedded_rows)
    distance = embedder.distance(torch.from_numpy(cell.chords)).numpy()
    field.distance[cell.index] = distance[cell.sample_rows]


def _solve(embedder: Embedder, embed: Embed, stimuli: Stimuli, field: Field, held_out_count: int) -> Iterator[float]:
    """Advance several cells together to fill the batches. A settled one makes room for the next.

    With only a few samples held out, it stops as soon as a cell is flagged.
    """
    palette = Palette.of(stimuli)
    region_sizes = stimuli.inside.sum(axis=1)
    waiting = np.flatnonzero(field.unfinished).tolist()
    cells_using = np.zeros(len(palette.srgb), dtype=int)  # for each colour, the unfinished cells that have it
    for index in waiting:
        cells_using[np.append(palette.reference[index], palette.sample[index])] += 1
    in_flight = int(np.clip(embedder.step, *CELLS_IN_FLIGHT))
    thread_pools = ThreadpoolController()

    cells: list[CellSearch] = []
    while cells or waiting:
        while waiting and len(cells) < in_flight:
            index = waiting.pop(0)
            cells.append(CellSearch(index, palette, int(region_sizes[index]), held_out_count))

        missing = _missing_colors(cells, field, embedder.step)
        while missing:
            batch = missing[: embedder.step]
            missing = missing[len(batch) :]
            _embed_into(field, embedder, embed, palette, batch)
            yield 1 - (len(waiting) + len(cells)) / len(region_sizes)

        with thread_pools.limit(limits=1, user_api="blas"):  # more threads would keep spinning, and slow the model
            for cell in cells:
                _advance(cell, field, embedder)
        if held_out_count == held_out.FEW and any(cell.flagged for cell in cells):
            return

        for cell in cells:
            if cell.settled:
                _record(cell, field, embedder, held_out_count)
                cells_using[cell.palette_indices] -= 1
        cells = [cell for cell in cells if not cell.settled]
        unused = [color for color in field.embeddings if not cells_using[color]]
        for color in unused:
            del field.embeddings[color]
