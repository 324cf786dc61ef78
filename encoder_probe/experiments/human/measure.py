"""The chord between an encoder's embeddings of each pair.

Cosine distance is quadratic in a small step, and judgements are not.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.experiments.human import OWN_PAIRS_FILE, HumanSettings
from encoder_probe.models.encoders.embedder import Colors, Embedder
from encoder_probe.stimuli.pairs import all_pairs, for_scene, shown_pairs
from encoder_probe.store.files import write_json
from encoder_probe.store.results import Arrays


def pair_chords(embedder: Embedder, colors: Colors, pairs: NDArray[np.intp], arrays: Arrays) -> Iterator[float]:
    """Fill `arrays["length"]`, and yield the share done. `pairs` is pair × 2, and indexes the N×3 sRGB `colors`.

    A pair's chord is taken as soon as both its ends are embedded. Memory holds the ends of unfinished pairs only.
    """
    length = arrays.setdefault("length", np.full(len(pairs), np.nan))
    held = dict(zip(map(int, arrays.get("embedded", ())), arrays.get("embeddings", ()), strict=True))

    def needed() -> list[int]:
        return list(dict.fromkeys(pairs[np.isnan(length)].ravel().tolist()))

    left = [row for row in needed() if row not in held]
    for start in range(0, len(left), embedder.step):
        rows = left[start : start + embedder.step]
        held.update(
            zip(rows, map(np.array, embedder.embed_finite(colors[rows])), strict=True)
        )  # a view keeps its batch
        for pair in np.flatnonzero(np.isnan(length) & np.isin(pairs, list(held)).all(axis=1)):
            ends = torch.from_numpy(np.array([held[row] for row in pairs[pair].tolist()]))
            length[pair] = np.linalg.norm(np.subtract(*embedder.points(ends).numpy()))
        held = {row: held[row] for row in needed() if row in held}
        arrays |= {"embedded": list(held), "embeddings": list(held.values())}
        yield 1 - (len(left) - start - len(rows)) / len(colors)
    for name in ("embedded", "embeddings"):
        arrays.pop(name, None)


def measure(embedder: Embedder, settings: HumanSettings, arrays: Arrays) -> Iterator[float]:
    if settings.human.pairs:
        write_json(settings.out / OWN_PAIRS_FILE, settings.human.pairs)
    sets = all_pairs(settings.human.pairs, settings.human.chosen)
    shown = for_scene(shown_pairs(sets).srgb, settings.protocol)
    # Checkpoints and batches depend on the colours' order, in which Luo and Rigg's come last.
    is_last = np.repeat([name == "luo_rigg" for name in sets], [2 * each.showable.sum() for each in sets.values()])
    colors, ends = np.unique(np.column_stack([is_last, shown.reshape(len(is_last), -1)]), axis=0, return_inverse=True)
    yield from pair_chords(embedder, colors[:, 1:], ends.reshape(-1, 2), arrays)
