"""The chord between an encoder's embeddings of each pair.

It takes the chord since cosine distance is quadratic in a small step, and judgements are not.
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
    saved_colors = map(int, arrays.get("embedded", ()))
    embeddings = dict(zip(saved_colors, arrays.get("embeddings", ()), strict=True))

    def needed_colors() -> list[int]:
        unfinished = pairs[np.isnan(length)]
        return list(dict.fromkeys(unfinished.ravel().tolist()))

    to_embed = [color for color in needed_colors() if color not in embeddings]
    for start in range(0, len(to_embed), embedder.step):
        batch = to_embed[start : start + embedder.step]
        for color, embedding in zip(batch, embedder.embed_finite(colors[batch]), strict=True):
            embeddings[color] = np.array(embedding)  # a copy, since a view would keep its whole batch in memory
        has_both_ends = np.isin(pairs, list(embeddings)).all(axis=1)
        for pair in np.flatnonzero(np.isnan(length) & has_both_ends):
            ends = np.array([embeddings[color] for color in pairs[pair].tolist()])
            first, second = embedder.points(torch.from_numpy(ends)).numpy()
            length[pair] = np.linalg.norm(first - second)
        embeddings = {color: embeddings[color] for color in needed_colors() if color in embeddings}
        arrays |= {"embedded": list(embeddings), "embeddings": list(embeddings.values())}
        still_to_embed = len(to_embed) - start - len(batch)
        yield 1 - still_to_embed / len(colors)
    for name in ("embedded", "embeddings"):
        arrays.pop(name, None)


def measure(embedder: Embedder, settings: HumanSettings, arrays: Arrays) -> Iterator[float]:
    if settings.human.pairs:
        write_json(settings.out / OWN_PAIRS_FILE, settings.human.pairs)
    sets = all_pairs(settings.human.pairs, settings.human.chosen)
    shown = for_scene(shown_pairs(sets).srgb, settings.protocol)
    # Checkpoints and batches depend on the colours' order, in which Luo and Rigg's come last.
    # So each colour is sorted with a flag in front of it.
    colors_per_set = [2 * pairs.showable.sum() for pairs in sets.values()]
    is_last = np.repeat([name == "luo_rigg" for name in sets], colors_per_set)
    flagged = np.column_stack([is_last, shown.reshape(len(is_last), -1)])
    distinct, ends = np.unique(flagged, axis=0, return_inverse=True)
    yield from pair_chords(embedder, distinct[:, 1:], ends.reshape(-1, 2), arrays)
