"""Embeds each photograph once, searches with every colour part, and scores the searches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.embedding.color_head import Rows, histogram_tensors, pixel_part, unit
from encoder_probe.embedding.photos import embedded_photos
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.search import HEADS, MATCHES, SOURCES, WEIGHTS, SearchSettings
from encoder_probe.experiments.search.copies import ORIGINAL, copy_of, halved
from encoder_probe.experiments.search.neighbours import Places, Ridge, Search
from encoder_probe.experiments.search.precision import Labelling, Neighbours
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.scores.stats import mean_interval
from encoder_probe.stimuli.catalogue import Catalogue
from encoder_probe.stimuli.photos import THUMBNAIL_SIZE, photo_batches, read_photo
from encoder_probe.store.results import Arrays

_WIDEST = 4096  # numbers in an embedding
_MOST_NUMBERS = 210_000_000  # in all the embeddings
_EMBEDDING_SHARE = 0.95  # of the work
_QUERIES = 4
_RANKS = 5  # that are shown
_EXAMPLE_SIZE = (64, 64)


def _thumbnails_as_embeddings(paths: Sequence[Path]) -> Iterator[tuple[Rows, NDArray[np.uint8]]]:
    for photos in photo_batches(paths, THUMBNAIL_SIZE, 256, torch.get_num_threads(), reads_ahead=False):
        yield halved(photos.thumbnails), photos.thumbnails


def _check_width(width: int, photos: int) -> None:
    if width > _WIDEST:
        raise ProbeError(f"Its embedding has {width:,} numbers, and a search takes {_WIDEST:,}. Try readout=mean.")
    if width * photos > _MOST_NUMBERS:
        raise ProbeError(f"With embeddings of {width:,} numbers, the limit is {_MOST_NUMBERS // width:,} photographs.")


def _embed(embedder: Embedder, paths: Sequence[Path], arrays: Arrays) -> Iterator[float]:
    embeddings = arrays["embeddings"] = list(arrays.get("embeddings", ()))
    thumbnails = arrays["thumbnails"] = list(arrays.get("thumbnails", ()))
    del thumbnails[len(embeddings) :]  # of a step that was interrupted
    left = paths[len(embeddings) :]
    steps = _thumbnails_as_embeddings(left) if embedder.encoder.is_baseline else embedded_photos(embedder, left)
    for new_embeddings, new_thumbnails in steps:
        _check_width(new_embeddings.shape[1], len(paths))
        thumbnails.extend(new_thumbnails)
        embeddings.extend(unit(new_embeddings))
        yield _EMBEDDING_SHARE * len(embeddings) / len(paths)


def _examples(paths: Sequence[Path], colors: Places, by_head: Sequence[Neighbours]) -> Arrays:
    """Take the first photographs of a few colours as queries. They are in the order of their hashes."""
    queries = np.sort(np.unique(colors, return_index=True)[1])[:_QUERIES]
    shown = np.array([np.column_stack([queries, each[queries, :_RANKS]]) for each in by_head])
    images = np.array([read_photo(paths[place], _EXAMPLE_SIZE)[0] for place in shown.ravel()])
    return {
        "example": images.reshape(*shown.shape, *images.shape[1:]),
        "example_matches": colors[shown] == colors[queries, None],
    }


def _scored(
    labelling: Labelling, neighbours: Neighbours, by_head: Sequence[Neighbours], kept: Places, total: int
) -> Arrays:
    by_setting = [[mean_interval(labelling.by_photo(each)) for each in of_source] for of_source in neighbours]
    precision, low, high = np.moveaxis(np.array(by_setting), 2, 0)
    by_photo = np.full((len(HEADS), len(MATCHES), total), np.nan)
    by_photo[..., kept] = [labelling.by_photo(each) for each in by_head]
    source, weight = labelling.best_head(neighbours, np.ones(len(kept), bool))
    return {
        "precision_at_k": precision.round(12),
        "precision_at_k_low": low,
        "precision_at_k_high": high,
        "held_out_precision": by_photo[..., kept].mean(axis=-1).round(12),
        "by_photo": by_photo,
        "chance": labelling.chance(),
        "chosen_source": np.array(SOURCES[source]),
        "chosen_weight": float(WEIGHTS[weight]),
    }


def _labels(catalogue: Catalogue, names: NDArray[np.str_]) -> Arrays:
    """Give the cube's labels. A list of what was left out has one empty name more, so that it is never empty."""
    labels: Arrays = {"source": SOURCES, "weight": WEIGHTS, "match": MATCHES, "head": HEADS}
    labels |= {"color": names, "retrieved": names, "photo": catalogue.photos.file.tolist()}
    labels |= {"unlabelled": [*catalogue.unlabelled, ""], "absent": [*catalogue.absent, ""]}
    return {name: np.array(each) for name, each in labels.items()}


def measure(embedder: Embedder, settings: SearchSettings, arrays: Arrays) -> Iterator[float]:
    catalogue: Catalogue = settings.search.catalogue
    paths = catalogue.checked_paths()
    yield from _embed(embedder, paths, arrays)

    originals = copy_of(np.array(arrays["thumbnails"]))
    kept = np.flatnonzero(originals == ORIGINAL)
    settings.search.check_count(len(kept), "photographs that are no copies of each other")
    names, colors = np.unique(catalogue.photos.color.to_numpy(str), return_inverse=True)
    kind_names, kinds = np.unique(catalogue.photos.kind.to_numpy(str), return_inverse=True)
    labelling = Labelling(colors[kept], kinds[kept] if kind_names[0] else None)

    points = np.array([arrays["embeddings"][place] for place in kept])
    histograms = pixel_part(np.array([arrays["thumbnails"][place] for place in kept]), histogram_tensors())
    ridge = Ridge(points, labelling.colors, len(names))
    search = Search(points, histograms, ridge, settings.search.k)
    for share in search.steps():
        yield _EMBEDDING_SHARE + (1 - _EMBEDDING_SHARE) * share

    by_head = [search.neighbours[0, 0], labelling.under_held_out_choice(search.neighbours)]
    readout = ridge.fit(without=kept[:0])
    measured = _labels(catalogue, names) | _scored(labelling, search.neighbours, by_head, kept, len(paths))
    measured |= _examples([paths[place] for place in kept], labelling.colors, by_head)
    measured |= {"readout_weights": readout["weight"], "readout_bias": readout["bias"], "part_scale": search.scales}
    measured |= {"confusion": np.array([labelling.confusion(each, len(names)) for each in by_head])}
    arrays.clear()
    arrays |= measured | {"copy_of": originals}
