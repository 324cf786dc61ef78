"""The cube of scores against human judgements."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import spearmanr

from encoder_probe.color.baselines import BASELINES
from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, srgb_to_lab
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.human.config import OWN_PAIRS_FILE
from encoder_probe.stimuli.pairs import COMBVD, all_pairs, shown_pairs
from encoder_probe.store.atomic import read_json
from encoder_probe.store.cubes import column, encoder_cube
from encoder_probe.store.result import Result
from encoder_probe.store.study import Study


def stress(predicted: Floats, judged: Floats) -> float:
    """García et al. (2007): 0 is proportional to the judgements, 100 is the worst. NaN if either is all zero."""
    norms = np.linalg.norm(predicted) * np.linalg.norm(judged)
    return float(100 * np.sqrt(max(0, 1 - (predicted @ judged / norms) ** 2))) if norms else np.nan


def _spearman(predicted: Floats, judged: Floats) -> float:
    """NaN where a set gives all its pairs one value, as MacAdam and RIT-DuPont do."""
    return float(spearmanr(predicted, judged).statistic) if np.ptp(predicted) and np.ptp(judged) else np.nan


def _formulas(srgb: Floats) -> dict[str, Floats]:
    lab = srgb_to_lab(srgb)
    spaces = {name: BASELINES[name](srgb) for name in ("cielab", "oklab", "cam16ucs")}
    euclidean = {name: np.linalg.norm(ends[:, 0] - ends[:, 1], axis=-1) for name, ends in spaces.items()}
    return {"ciede2000": ciede2000(lab[:, 0], lab[:, 1])} | euclidean


def stimulus_arrays(shared: Mapping[str, Any]) -> list[Floats]:
    """The published pairs. `shared` has the hash of the user's own."""
    shown = shown_pairs(all_pairs(None))
    return [shown.srgb, shown.judged]


def build_cube(study: Study, results: Mapping[str, Result]) -> xr.Dataset:
    settings, path = study.settings(), study.out / OWN_PAIRS_FILE
    if settings["own_pairs"] and read_json(path) is None:
        raise ProbeError(f"{path} is gone. Run stage=human again with the same human.pairs and redo=true.")
    sets = all_pairs(read_json(path))
    shown = shown_pairs(sets)
    source = np.repeat(list(sets), [pairs.showable.sum() for pairs in sets.values()]).astype(object)
    members = {"combvd": list(COMBVD)} | {name: [name] for name in sets}
    masks = [np.isin(source, names) for names in members.values()]
    formulas, lengths = _formulas(shown.srgb), [result.arrays["length"] for result in results.values()]
    variables: dict[str, Any] = {
        f"{prefix}{name}": (
            (row, "dataset"),
            [[score(each[mask], shown.judged[mask]) for mask in masks] for each in predictions],
        )
        for prefix, row, predictions in (("", "encoder", lengths), ("formula_", "formula", formulas.values()))
        for name, score in (("stress", stress), ("spearman", _spearman))
    }
    variables |= {
        "pairs": ("dataset", [mask.sum() for mask in masks]),
        "left_out": ("dataset", [sum((~sets[name].showable).sum() for name in names) for names in members.values()]),
        "length": (("encoder", "pair"), np.stack(lengths)),
        "judged": ("pair", shown.judged),
        "srgb": (("pair", "end", "channel"), shown.srgb.astype(np.float32)),
    }
    coords = {"dataset": column(list(members)), "formula": column(list(formulas)), "source": ("pair", source)}
    return encoder_cube(variables, coords, results, settings)
