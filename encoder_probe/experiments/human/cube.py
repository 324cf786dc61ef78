"""The cube of scores against human judgements."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import spearmanr

from encoder_probe.color.baselines import BASELINES
from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, srgb_to_lab
from encoder_probe.stimuli.pairs import COMBVD, Pairs, shown_pairs
from encoder_probe.store.cubes import column, encoder_cube
from encoder_probe.store.result import Result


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


def build_cube(sets: Mapping[str, Pairs], results: Mapping[str, Result], settings: dict[str, Any]) -> xr.Dataset:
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


def score_table(cube: xr.Dataset, score: str) -> pd.DataFrame:
    """Encoders and formulas by dataset, in the order of their STRESS on COMBVD."""

    def both(name: str) -> pd.DataFrame:
        return pd.concat([cube[name].to_pandas(), cube[f"formula_{name}"].to_pandas().rename("formula: {}".format)])

    order = both("stress").combvd.sort_values().index
    return both(score).loc[order].dropna(axis="columns", how="all").rename_axis("observer").reset_index()
