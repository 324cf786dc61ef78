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


def _formulas(srgb: Floats) -> dict[str, Floats]:
    lab = srgb_to_lab(srgb)
    spaces = {name: BASELINES[name](srgb) for name in ("cielab", "oklab", "cam16ucs")}
    euclidean = {name: np.linalg.norm(ends[:, 0] - ends[:, 1], axis=-1) for name, ends in spaces.items()}
    return {"ciede2000": ciede2000(lab[:, 0], lab[:, 1])} | euclidean


def stimulus_arrays(shared: Mapping[str, Any]) -> list[NDArray[Any]]:
    """Give the published pairs. `shared` has the hash of the user's own."""
    shown = shown_pairs(all_pairs(None))
    return [shown.srgb, shown.judged, *hashed_layers(SceneSettings.parse(shared))]


def _sources(dataset: str) -> list[str]:
    return list(COMBVD) if dataset == "combvd" else [dataset]


def _centres(cube: xr.Dataset, dataset: str) -> NDArray[np.intp]:
    """Give each pair's colour centre, or -1 where the dataset does not have the pair."""
    own = np.isin(cube.source.values, _sources(dataset))
    centre = np.full(cube.pair.size, -1)
    centre[own] = colour_centres(cube.srgb.values[own])
    return centre


def jackknives(cube: xr.Dataset, dataset: str) -> dict[str, Jackknife]:
    """Make a jackknife of each score. The rows are the encoders, and then the formulas."""
    centre = cube.centre.sel(dataset=dataset).values
    lengths = np.vstack([cube.length, cube.formula_length])
    own = centre >= 0
    return {name: Jackknife.of(name, lengths[:, own], cube.judged.values[own], centre[own]) for name in SCORES}


def with_scores(cube: xr.Dataset) -> xr.Dataset:
    """Add what follows from the pairs and their lengths, unless the cube has it: the scores and their intervals."""
    if "centre" in cube:
        return cube
    if "formula_length" not in cube:
        lengths = _formulas(cube.srgb.values.astype(float))
        cube = cube.assign(formula_length=(("formula", "pair"), [lengths[name] for name in cube.formula.values]))
    datasets, encoders = cube.dataset.values, cube.encoder.size
    cube = cube.assign(centre=(("dataset", "pair"), [_centres(cube, each) for each in datasets]))
    found = [jackknives(cube, dataset) for dataset in datasets]
    variables: dict[str, Any] = {"centres": cube.centre.max("pair") + 1}
    for name in SCORES:
        estimates = np.stack([(each[name].score, *each[name].interval(name)) for each in found], axis=-1)
        for suffix, values in zip(("", "_low", "_high"), estimates, strict=True):
            variables[f"{name}{suffix}"] = ("encoder", "dataset"), values[:encoders]
            variables[f"formula_{name}{suffix}"] = ("formula", "dataset"), values[encoders:]
    return cube.assign(variables)


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    settings = store.settings()
    path = store.out / OWN_PAIRS_FILE
    if settings["own_pairs"] and read_json(path) is None:
        raise ProbeError(f"{path} is gone. Run stage=human again with the same human.pairs and redo=true.")
    sets = all_pairs(read_json(path), settings.get("datasets"))
    shown = shown_pairs(sets)
    datasets = ["combvd"] * (COMBVD.keys() <= sets.keys()) + list(sets)
    source = np.repeat(list(sets), [pairs.showable.sum() for pairs in sets.values()]).astype(object)
    formulas = _formulas(shown.srgb)
    every_pair = np.full(len(source), np.nan)  # a row may lack the last sets
    values = {
        "pairs": [np.isin(source, _sources(each)).sum() for each in datasets],
        "left_out": [sum((~sets[name].showable).sum() for name in _sources(each)) for each in datasets],
        "length": stacked([every_pair, *(result.arrays["length"] for result in results.values())])[1:],
        "formula_length": np.stack(list(formulas.values())),
        "judged": shown.judged,
        "srgb": shown.srgb.astype(np.float32),
        "dataset": column(datasets),
        "formula": column(list(formulas)),
        "source": source,
    }
    return with_scores(SCHEMA.cube(values, facts_of(results), settings))
