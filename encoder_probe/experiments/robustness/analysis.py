"""Which conclusions survive a change of stimulus, and where the scores' variance comes from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.experiments.robustness.cube import CHOICES
from encoder_probe.experiments.thresholds.cube import by_unit
from encoder_probe.stages.controls import control_pairs, is_trained, paired_gain
from encoder_probe.stats import comparison_table, paired_t

VERDICTS = ("holds", "vanishes", "reverses", "incomplete")
_NAMES = {"scene": "{}", "lightness": "L* {:g}", "seed": "seed {}", "readout": "{} readout"}


def with_short_names(cube: xr.Dataset) -> xr.Dataset:
    """Name each variant by the choices that differ in this cube."""
    varied = [key for key in CHOICES if cube[key].to_series().nunique() > 1] or ["scene"]
    names = [", ".join(_NAMES[key].format(cube[key].values[at]) for key in varied) for at in range(cube.variant.size)]
    return cube.assign_coords(variant=np.array(names, dtype=object))


def contenders(cube: xr.Dataset) -> xr.Dataset:
    """Select the trained models, best on average first. With fewer than two, every row takes part."""
    trained = is_trained(cube)
    cube = cube.isel(encoder=trained) if trained.sum() > 1 else cube
    return cube.isel(encoder=np.argsort(-cube.miou.mean("variant").values, kind="stable"))


def comparisons(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each variant and pair of contenders, with Holm's adjustment within the variant."""
    cube = contenders(cube)
    scores = by_unit(cube.iou)
    labels = cube.encoder.values
    first, second = np.triu_indices(len(labels), 1)
    tables = {
        variant: comparison_table(labels[first], labels[second], paired_t(scores[first, at] - scores[second, at]))
        for at, variant in enumerate(cube.variant.values)
    }
    return pd.concat(tables, names=["variant"]).reset_index("variant").reset_index(drop=True)


def claims(compared: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each pair that differs in some variant. The first such variant says which of them is `better`."""
    rows = []
    for pair, tests in compared.groupby(["first", "second"], sort=False):
        signs = (np.sign(tests.difference) * tests.differs).set_axis(tests.variant)  # NaN where not measured
        if tests.differs.any():
            lead = int(signs[tests.differs.values].iloc[0])
            where = [list(signs.index[signs * lead == sign]) for sign in (1, 0, -1)]
            unbroken = "incomplete" if signs.isna().any() else "holds"
            verdict = "reverses" if where[2] else "vanishes" if where[1] else unbroken
            rows.append((*pair[::lead], verdict, *map("; ".join, (*where, signs.index[signs.isna()]))))
    columns = ["better", "worse", "verdict", "holds_in", "vanishes_in", "reverses_in", "not_measured_in"]
    table = pd.DataFrame(rows, columns=columns)
    return table.iloc[np.argsort(table.verdict.map(VERDICTS.index), kind="stable")].reset_index(drop=True)


def gains(cube: xr.Dataset, *labels: str) -> Iterator[dict[str, Any]]:
    for variant, trained, untrained in zip(
        cube.variant.values, *by_unit(cube.iou.sel(encoder=list(labels))), strict=True
    ):
        if np.isfinite(trained + untrained).all():
            yield {"variant": variant, **paired_gain(trained, untrained)}


def _shares(scores: pd.DataFrame, factors: list[str]) -> dict[str, float]:
    """Give sequential sums of squares of `miou`, as shares of the total. With no gaps, their order does not matter."""
    scores = scores.dropna(subset="miou")
    factors = [name for name in factors if scores[name].nunique() > 1]
    terms = [[name] for name in factors] + [["encoder", name] for name in factors[1:] if "encoder" in factors]
    centred = (scores.miou - scores.miou.mean()).to_numpy()
    if (total := centred @ centred) < 1e-20:
        return {}
    design = np.empty((len(scores), 0))
    left = total
    shares = {}
    for term in terms:
        design = np.hstack([design, pd.get_dummies(scores.groupby(term, dropna=False).ngroup(), dtype=float)])
        before = left
        left = float(np.square(centred - design @ np.linalg.lstsq(design, centred)[0]).sum())
        shares[" × ".join(term)] = max(0, round((before - left) / total, 9))
    return shares | {"other interactions": round(left / total, 9)}


def variance_shares(cube: xr.Dataset) -> pd.DataFrame:
    """Split the variance of mIoU: among the contenders, and among those with a control, with training as a choice."""

    def scores(part: xr.Dataset) -> pd.DataFrame:
        return part.miou.to_dataframe().reset_index()

    columns = {"share": _shares(scores(contenders(cube)), ["encoder", *CHOICES])}
    if pairs := control_pairs(cube):
        trained = {label: pair[0] for pair in pairs for label in pair}
        both = scores(cube.sel(encoder=list(trained)))
        both = both.assign(training=both.encoder.isin(trained.values()), encoder=both.encoder.map(trained))
        columns["share_with_untrained"] = _shares(both, ["encoder", "training", *CHOICES])
    order = dict.fromkeys(source for shares in reversed(columns.values()) for source in shares)
    table = pd.DataFrame(columns, index=list(order))
    return table.drop(
        table.index[table.isin([0, np.nan]).all(axis=1)].intersection(["other interactions"])
    ).reset_index(names="source")
