"""The cube of scores against human judgements."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import BASELINES, Floats, srgb_to_lab
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.human import OWN_PAIRS_FILE, SCHEMA
from encoder_probe.scores.stats import SCORES, Jackknife
from encoder_probe.stimuli.pairs import COMBVD, all_pairs, colour_centres, shown_pairs
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import hashed_layers
from encoder_probe.store.files import read_json
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import column, stacked
from encoder_probe.store.study import Store


def _formula_lengths(srgb: Floats) -> dict[str, Floats]:
    """Give each formula's difference within each pair, from pair × 2 × 3 sRGB."""
    lab = srgb_to_lab(srgb)
    lengths = {"ciede2000": ciede2000(lab[:, 0], lab[:, 1])}
    for space in ("cielab", "oklab", "cam16ucs"):
        ends = BASELINES[space](srgb)
        lengths[space] = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=-1)
    return lengths


def stimulus_arrays(shared: Mapping[str, Any]) -> list[NDArray[Any]]:
    """Give the published pairs. `shared` has the hash of the user's own."""
    shown = shown_pairs(all_pairs(None))
    return [shown.srgb, shown.judged, *hashed_layers(SceneSettings.parse(shared))]


def _sources(dataset: str) -> list[str]:
    return list(COMBVD) if dataset == "combvd" else [dataset]


def _centres(cube: xr.Dataset, dataset: str) -> NDArray[np.intp]:
    """Give each pair's colour centre, or -1 where the dataset does not have the pair."""
    in_dataset = np.isin(cube.source.values, _sources(dataset))
    centre = np.full(cube.pair.size, -1)
    centre[in_dataset] = colour_centres(cube.srgb.values[in_dataset])
    return centre


def jackknives(cube: xr.Dataset, dataset: str) -> dict[str, Jackknife]:
    """Make a jackknife of each score. The rows are the encoders, and then the formulas."""
    centre = cube.centre.sel(dataset=dataset).values
    in_dataset = centre >= 0
    lengths = np.vstack([cube.length, cube.formula_length])[:, in_dataset]
    judged = cube.judged.values[in_dataset]
    return {name: Jackknife.of(name, lengths, judged, centre[in_dataset]) for name in SCORES}


def with_scores(cube: xr.Dataset) -> xr.Dataset:
    """Add the scores and their intervals, from the pairs and their lengths, unless the cube has them already."""
    if "centre" in cube:
        return cube
    if "formula_length" not in cube:
        lengths = _formula_lengths(cube.srgb.values.astype(float))
        cube = cube.assign(formula_length=(("formula", "pair"), [lengths[name] for name in cube.formula.values]))
    datasets = cube.dataset.values
    encoders = cube.encoder.size
    cube = cube.assign(centre=(("dataset", "pair"), [_centres(cube, dataset) for dataset in datasets]))
    by_dataset = [jackknives(cube, dataset) for dataset in datasets]
    variables: dict[str, Any] = {"centres": cube.centre.max("pair") + 1}
    for name in SCORES:
        ends = [(by_score[name].score, *by_score[name].interval(name)) for by_score in by_dataset]
        estimates = np.stack(ends, axis=-1)  # 3 × row × dataset
        for suffix, values in zip(("", "_low", "_high"), estimates, strict=True):
            variables[f"{name}{suffix}"] = ("encoder", "dataset"), values[:encoders]
            variables[f"formula_{name}{suffix}"] = ("formula", "dataset"), values[encoders:]
    return cube.assign(variables)


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    settings = store.settings()
    path = store.out / OWN_PAIRS_FILE
    own_pairs = read_json(path)
    if settings["own_pairs"] and own_pairs is None:
        raise ProbeError(f"{path} is gone. Run stage=human again with the same human.pairs and redo=true.")
    sets = all_pairs(own_pairs, settings.get("datasets"))
    shown = shown_pairs(sets)
    datasets = list(sets)
    if COMBVD.keys() <= sets.keys():
        datasets.insert(0, "combvd")
    source = np.repeat(list(sets), [pairs.showable.sum() for pairs in sets.values()]).astype(object)
    formulas = _formula_lengths(shown.srgb)
    # A row may lack the last sets. Stacking it with a row that has every pair pads it with NaN.
    every_pair = np.full(len(source), np.nan)
    lengths = [result.arrays["length"] for result in results.values()]

    def left_out(dataset: str) -> int:
        return sum((~sets[name].showable).sum() for name in _sources(dataset))

    values = {
        "pairs": [np.isin(source, _sources(dataset)).sum() for dataset in datasets],
        "left_out": [left_out(dataset) for dataset in datasets],
        "length": stacked([every_pair, *lengths])[1:],
        "formula_length": np.stack(list(formulas.values())),
        "judged": shown.judged,
        "srgb": shown.srgb.astype(np.float32),
        "dataset": column(datasets),
        "formula": column(list(formulas)),
        "source": source,
    }
    return with_scores(SCHEMA.cube(values, facts_of(results), settings))
