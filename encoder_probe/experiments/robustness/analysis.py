"""Which conclusions survive a change of stimulus, and where the scores' variance comes from."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.experiments.robustness.cube import CHOICES
from encoder_probe.experiments.thresholds.cube import by_unit, solver_error
from encoder_probe.experiments.thresholds.scoring import iou_score
from encoder_probe.scores import design
from encoder_probe.scores.conditions import condition_pairs, pooled, runs_of
from encoder_probe.scores.controls import text_of
from encoder_probe.scores.runs import Runs
from encoder_probe.scores.stats import ALPHA
from encoder_probe.scores.verdict import Verdict, judge_all

VERDICTS = ("holds", "unclear", "vanishes", "reverses", "incomplete")
_REST = "other interactions"


def conditions(cube: xr.Dataset) -> xr.Dataset:
    return pooled(cube, ("iou", "miou"))


def contenders(cube: xr.Dataset) -> xr.Dataset:
    """Select the conditions that compete, best on average first."""
    cube = design.contenders(conditions(cube))
    return cube.isel(encoder=np.argsort(-cube.miou.mean("variant").values, kind="stable"))


def _runs(cube: xr.Dataset, names: Sequence[str], weights: Mapping[str, float]) -> Runs:
    """Gather these conditions' scores, each a weighted sum over variants."""
    variants = cube.sel(variant=list(weights))
    factors = list(weights.values())
    scores = np.einsum("rvu,v->ru", by_unit(variants), factors)
    return runs_of(cube, scores, names, solver_error(variants) @ np.abs(factors))


def _by_variant(cube: xr.Dataset) -> dict[str, Verdict]:
    scores = (iou_score(name, cube.sel(variant=name), main=False) for name in cube.variant.values)
    return {verdict.score.name: verdict for verdict in judge_all(scores, cube)}


def intervals(cube: xr.Dataset) -> pd.DataFrame:
    """Give the value and its interval, by condition and variant."""
    tables = {variant: verdict.rows[["value", "low", "high"]] for variant, verdict in _by_variant(cube).items()}
    return pd.concat(tables, names=["variant", "encoder"]).swaplevel()


def comparisons(cube: xr.Dataset) -> pd.DataFrame:
    """Give each variant's test of each pair of contenders, with the one that is better on average as `first`."""
    labels = contenders(cube).encoder.values
    wanted = pd.DataFrame(list(combinations(labels, 2)), columns=["first", "second"], dtype=object)
    verdicts = _by_variant(cube)
    tables = {variant: wanted.merge(verdict.both_ways, how="left") for variant, verdict in verdicts.items()}
    table = pd.concat(tables, names=["variant"]).reset_index("variant").reset_index(drop=True)
    return table.assign(differs=table.differs.eq(True))


def claims(cube: xr.Dataset, compared: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each pair that differs in some variant. The first such variant says which of them is `better`.

    Where a pair does not differ, its claim vanishes only if a test finds the difference smaller than where it holds.
    """
    labels = contenders(cube).encoder.values.tolist()

    @cache
    def change(shown: str, unshown: str) -> Runs:
        return _runs(cube, labels, {shown: 1, unshown: -1})

    def has_fallen(better: str, worse: str, shown: str, unshown: str, level: float) -> bool:
        test = change(shown, unshown).test(labels.index(better), labels.index(worse))
        return bool(test["p"] < level and test["difference"] > 0)

    rows = []
    for (first, second), tests in compared.groupby(["first", "second"], sort=False):
        if not tests.differs.any():
            continue
        signs = (np.sign(tests.difference) * tests.differs).set_axis(tests.variant)  # NaN where not measured
        lead = int(signs[tests.differs.values].iloc[0])
        better, worse = (first, second) if lead > 0 else (second, first)
        holds = list(signs.index[signs == lead])
        reverses = list(signs.index[signs == -lead])
        unshown = list(signs.index[signs == 0])
        missing = list(signs.index[signs.isna()])

        level = ALPHA / max(len(holds) * len(unshown), 1)
        vanishes = []
        unclear = []
        for variant in unshown:
            if any(has_fallen(better, worse, shown, variant, level) for shown in holds):
                vanishes.append(variant)
            else:
                unclear.append(variant)
        worst_first = {"reverses": reverses, "vanishes": vanishes, "unclear": unclear, "incomplete": missing}
        verdict = next((name for name, variants in worst_first.items() if variants), "holds")
        lists = ["; ".join(variants) for variants in (holds, vanishes, reverses, missing, unclear)]
        rows.append((better, worse, verdict, *lists))
    columns = ["better", "worse", "verdict", "holds_in", "vanishes_in", "reverses_in", "not_measured_in", "unclear_in"]
    table = pd.DataFrame(rows, columns=columns)
    return table.iloc[np.argsort(table.verdict.map(VERDICTS.index), kind="stable")].reset_index(drop=True)


def main_effects(cube: xr.Dataset) -> pd.DataFrame:
    """Test, on average: each group against the first, each variant against the first, and the gain over controls."""
    scores = conditions(cube)
    is_whole = scores.miou.notnull().all("variant").to_series()
    models = [name for name in design.contenders(scores).encoder.values if is_whole[name]]
    first, *others = cube.variant.values
    evenly = dict.fromkeys(cube.variant.values, 1 / cube.variant.size)
    tests = {}
    groups = is_whole.index[is_whole & (text_of(scores, "group") != "")].tolist()
    for group in groups[1:]:
        tests["group", f"{group} against {groups[0]}"] = _runs(cube, [group, groups[0]], evenly).test(0, 1)
    if models:
        equal_weights = [1 / len(models)] * len(models)
        for variant in others:
            runs = _runs(cube, models, {variant: 1, first: -1})
            tests["variant", f"{variant} against {first}"] = runs.contrast(np.arange(len(models)), equal_weights)

    pairs = [pair for pair in condition_pairs(cube) if is_whole[list(pair)].all()]
    with_untrained = [pair for pair in pairs if scores.paradigm.sel(encoder=pair[1]) == "untrained"]
    with_trained = [pair for pair in pairs if pair not in with_untrained]
    for kind, of_kind in (("training", with_untrained), ("fine-tuning", with_trained)):
        if of_kind:
            signs = pd.Series([1, -1] * len(of_kind), np.ravel(of_kind))  # for each model and its control
            weights = signs.groupby(level=0).sum() / len(of_kind)
            runs = _runs(cube, weights.index.tolist(), evenly)
            tests["training", kind] = runs.contrast(np.arange(len(weights)), weights)
    rows = [(*key, *map(float, test.values())) for key, test in tests.items()]
    return pd.DataFrame(rows, columns=["kind", "effect", "difference", "low", "high", "p"])


def _shares(scores: pd.DataFrame, factors: list[str]) -> dict[str, float]:
    """Give sequential sums of squares of `miou`, as shares of the total. With no gaps, their order does not matter."""
    scores = scores.dropna(subset="miou")
    factors = [name for name in factors if scores[name].nunique() > 1]
    terms = [[name] for name in factors]
    if "encoder" in factors:
        terms += [["encoder", name] for name in factors[1:]]
    centred = (scores.miou - scores.miou.mean()).to_numpy()
    total = centred @ centred
    if total < 1e-20:
        return {}
    design = np.empty((len(scores), 0))
    left = total
    shares = {}
    for term in terms:
        levels = scores.groupby(term, dropna=False).ngroup()
        design = np.hstack([design, pd.get_dummies(levels, dtype=float)])
        fitted = design @ np.linalg.lstsq(design, centred)[0]
        before = left
        left = float(np.square(centred - fitted).sum())
        shares[" × ".join(term)] = max(0, round((before - left) / total, 9))
    return shares | {_REST: round(left / total, 9)}


def variance_shares(cube: xr.Dataset) -> pd.DataFrame:
    """Split the variance of mIoU: among the contenders, and among those with a control, with training as a choice."""

    def scores(part: xr.Dataset) -> pd.DataFrame:
        return part.miou.to_dataframe().reset_index()

    columns = {"share": _shares(scores(contenders(cube)), ["encoder", *CHOICES])}
    untrained = cube.encoder.values[cube.paradigm == "untrained"]
    pairs = [(model, control) for model, control in condition_pairs(cube) if control in untrained]
    if pairs:
        trained = {label: pair[0] for pair in pairs for label in pair}
        both = scores(conditions(cube).sel(encoder=list(trained)))
        both = both.assign(training=both.encoder.isin(trained.values()), encoder=both.encoder.map(trained))
        columns["share_with_untrained"] = _shares(both, ["encoder", "training", *CHOICES])
    order = dict.fromkeys(source for shares in reversed(columns.values()) for source in shares)
    table = pd.DataFrame(columns, index=sorted(order, key=lambda source: source == _REST))
    is_empty_rest = (table.index == _REST) & table.isin([0, np.nan]).all(axis=1)
    return table[~is_empty_rest].reset_index(names="source")
