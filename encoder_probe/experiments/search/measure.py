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
from encoder_probe.experiments.search.neighbours import Indices, Ridge, Search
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
    to_do = paths[len(embeddings) :]
    steps = _thumbnails_as_embeddings(to_do) if embedder.encoder.is_baseline else embedded_photos(embedder, to_do)
    for new_embeddings, new_thumbnails in steps:
        _check_width(new_embeddings.shape[1], len(paths))
        thumbnails.extend(new_thumbnails)
        embeddings.extend(unit(new_embeddings))
        yield _EMBEDDING_SHARE * len(embeddings) / len(paths)


def _examples(paths: Sequence[Path], colors: Indices, by_head: Sequence[Neighbours]) -> Arrays:
    """Read a few queries and their neighbours. A query is the first photograph of its colour.

    That is a random choice, since the photographs are in the order of their hashes.
    """
    _, first_of_each_color = np.unique(colors, return_index=True)
    queries = np.sort(first_of_each_color)[:_QUERIES]
    shown = np.array([np.column_stack([queries, neighbours[queries, :_RANKS]]) for neighbours in by_head])
    images = np.array([read_photo(paths[index], _EXAMPLE_SIZE)[0] for index in shown.ravel()])
    return {
        "example": images.reshape(*shown.shape, *images.shape[1:]),
        "example_matches": colors[shown] == colors[queries, None],
    }


def _precision_by_setting(labelling: Labelling, neighbours: Neighbours) -> Arrays:
    """Score source × weight × photo × rank neighbours."""
    intervals = []
    for of_source in neighbours:
        intervals.append([mean_interval(labelling.by_photo(of_weight)) for of_weight in of_source])
    precision, low, high = np.moveaxis(np.array(intervals), 2, 0)
    return {"precision_at_k": precision.round(12), "precision_at_k_low": low, "precision_at_k_high": high}


def _precision_by_head(labelling: Labelling, by_head: Sequence[Neighbours], distinct: Indices, photos: int) -> Arrays:
    """Score the search without a head and with one. `distinct` lists which of all the photographs are no copies."""
    by_photo = np.full((len(HEADS), len(MATCHES), photos), np.nan)
    by_photo[..., distinct] = [labelling.by_photo(neighbours) for neighbours in by_head]
    return {"held_out_precision": by_photo[..., distinct].mean(axis=-1).round(12), "by_photo": by_photo}


def _labels(catalogue: Catalogue, color_names: NDArray[np.str_]) -> Arrays:
    """Give the cube's labels. Each list of what was left out ends with an empty name, so that it is never empty."""
    labels: Arrays = {
        "source": SOURCES,
        "weight": WEIGHTS,
        "match": MATCHES,
        "head": HEADS,
        "color": color_names,
        "retrieved": color_names,
        "photo": catalogue.photos.file.tolist(),
        "unlabelled": [*catalogue.unlabelled, ""],
        "absent": [*catalogue.absent, ""],
    }
    return {name: np.array(values) for name, values in labels.items()}


def measure(embedder: Embedder, settings: SearchSettings, arrays: Arrays) -> Iterator[float]:
    catalogue: Catalogue = settings.search.catalogue
    paths = catalogue.checked_paths()
    yield from _embed(embedder, paths, arrays)

    originals = copy_of(np.array(arrays["thumbnails"]))
    distinct = np.flatnonzero(originals == ORIGINAL)
    settings.search.check_count(len(distinct), "photographs that are no copies of each other")
    color_names, colors = np.unique(catalogue.photos.color.to_numpy(str), return_inverse=True)
    kind_names, kinds = np.unique(catalogue.photos.kind.to_numpy(str), return_inverse=True)
    has_kinds = kind_names[0] != ""
    labelling = Labelling(colors[distinct], kinds[distinct] if has_kinds else None)

    points = np.array([arrays["embeddings"][index] for index in distinct])
    histograms = pixel_part(np.array([arrays["thumbnails"][index] for index in distinct]), histogram_tensors())
    ridge = Ridge(points, labelling.colors, len(color_names))
    search = Search(points, histograms, ridge, settings.search.k)
    for share in search.steps():
        yield _EMBEDDING_SHARE + (1 - _EMBEDDING_SHARE) * share

    without_head = search.neighbours[0, 0]  # at a weight of 0
    by_head = [without_head, labelling.under_held_out_choice(search.neighbours)]
    every_photo = np.ones(len(distinct), bool)
    source, weight = labelling.best_head(search.neighbours, every_photo)
    readout = ridge.fit(without=np.empty(0, np.intp))
    measured = {
        **_labels(catalogue, color_names),
        **_precision_by_setting(labelling, search.neighbours),
        **_precision_by_head(labelling, by_head, distinct, len(paths)),
        "chance": labelling.chance(),
        "chosen_source": np.array(SOURCES[source]),
        "chosen_weight": float(WEIGHTS[weight]),
        **_examples([paths[index] for index in distinct], labelling.colors, by_head),
        "readout_weights": readout["weight"],
        "readout_bias": readout["bias"],
        "part_scale": search.scales,
        "confusion": np.array([labelling.confusion(neighbours, len(color_names)) for neighbours in by_head]),
        "copy_of": originals,
    }
    arrays.clear()
    arrays |= measured
