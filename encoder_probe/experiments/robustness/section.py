"""The report's section on robustness."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.robustness import analysis
from encoder_probe.experiments.robustness.analysis import contenders, with_short_names
from encoder_probe.experiments.robustness.cube import CHOICES, restored
from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.experiments.thresholds.cube import by_unit, reference_colors, unit_name
from encoder_probe.experiments.thresholds.section import IOU_FORMATS, YARDSTICK_NAMES
from encoder_probe.experiments.thresholds.statistics import Scores, miou_interval
from encoder_probe.plotting import (
    COLUMN,
    GREY,
    PAGE,
    Labels,
    finish_figure,
    interval_line,
    new_axes,
    new_figure,
    series_looks,
    series_style,
    styled,
    text,
)
from encoder_probe.stages.conditions import condition_pairs, has_groups
from encoder_probe.stages.controls import is_trained
from encoder_probe.stages.encoder_section import commands
from encoder_probe.stages.section import Section, Table, percentages
from encoder_probe.stats import ALPHA, MIN_UNITS, detectable
from encoder_probe.store.results import Provenance
from encoder_probe.wording import count, with_interval

_NAMED_LINES = 14
_CONTROL: dict[str, Any] = {"markerfacecolor": "white", "linestyle": "--", "linewidth": 0.8}
_FORMATS = IOU_FORMATS | percentages(share="Share of variance", share_with_untrained="Share, with untrained controls")
_CURVE_PANELS = 12
_PRINTED_VARIANTS = 5
_VERDICTS = {
    "holds": "held in every variant",
    "unclear": "could not be confirmed in some",
    "vanishes": "vanished in some",
    "reverses": "reversed",
    "incomplete": "held wherever both were measured",
}
_LISTS = dict(zip(CHOICES, ("scenes", "lightnesses", "seeds", "readouts"), strict=True))


def _variant_axis(axes: Axes, cube: xr.Dataset, labels: Labels) -> None:
    names = [text(name, labels) for name in cube.variant.values]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 50 else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_xlim(-0.3, len(names) - 0.7)
    axes.grid(True)


def _draw_scores(axes: Axes, cube: xr.Dataset, labels: Labels) -> None:
    table = analysis.intervals(cube).set_index(["encoder", "variant"])
    names = contenders(cube).encoder.values.tolist()
    lines = dict(zip(names, series_looks(names, range(_NAMED_LINES), labels), strict=True))
    for label, control in condition_pairs(cube):
        if label in names[:_NAMED_LINES] and control not in lines:
            lines[control] = series_style(names.index(label)) | _CONTROL
    has_controls = len(lines) > len(names)
    if "baseline:cielab" in table.index:
        lines.setdefault(
            "baseline:cielab", {"color": GREY, "marker": "_", "linestyle": "-.", "label": "CIELAB distance"}
        )
    # Each line stands a little to the side, so that the intervals do not hide one another.
    for offset, (label, look) in zip(np.linspace(-0.2, 0.2, len(lines) + 2)[1:], lines.items(), strict=False):
        ends = table.reindex([(label, name) for name in cube.variant.values]).to_numpy().T
        interval_line(axes, np.arange(cube.variant.size) + offset, ends, look)
    if has_controls:
        axes.plot([], color="black", marker="o", label="untrained control", **_CONTROL)
    axes.set(ylabel=f"mean IoU (chance is {float(cube.chance.mean()):.2f}),\nwith 95% interval")
    _variant_axis(axes, cube, labels)


@styled
def plot_variants(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw each encoder's score in each variant, with 95% intervals and the untrained controls dashed.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/robustness.zarr")
    >>> [each.get_text() for each in report.plot_variants(cube).axes[0].get_xticklabels()]
    ['flat', 'disc']
    """
    cube = with_short_names(restored(cube))
    lines = min(contenders(cube).encoder.size, _NAMED_LINES)
    axes = new_axes(COLUMN if cube.variant.size < 5 and lines < 7 else PAGE, 2.7 + 0.1 * lines, ax)
    _draw_scores(axes, cube, labels)
    return finish_figure(axes, 3, ax)


@styled
def plot_robustness(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw each encoder's rank in each variant, beside its score.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/robustness.zarr")
    >>> report.plot_robustness(cube).axes[0].get_ylabel()
    'rank'
    """
    cube = with_short_names(restored(cube))
    scores = contenders(cube).miou.to_pandas()
    by_rank, by_score = new_figure(PAGE, max(3.3, 1.5 + 0.07 * len(scores)), fig).subplots(1, 2, width_ratios=(2, 3))
    ranks = scores.rank(ascending=False, method="min")
    for label, look in zip(scores.index, series_looks(scores.index, range(_NAMED_LINES), labels), strict=True):
        by_rank.plot(ranks.loc[label].values, **look)
    ticks = np.arange(1, len(scores) + 1)
    by_rank.set(ylabel="rank", yticks=ticks[:: 1 + len(ticks) // 30], ylim=(len(scores) + 0.4, 0.6))
    _variant_axis(by_rank, cube, labels)
    _draw_scores(by_score, cube, labels)
    return finish_figure(by_score, 3)


def _side_by_side(cube: xr.Dataset) -> pd.DataFrame:
    """Tabulate the scores and their intervals by condition and variant, best first, with the controls last."""
    table = analysis.intervals(cube).pivot(index="encoder", columns="variant")
    kinds = analysis.conditions(cube).paradigm.to_series().map({"untrained": 1, "baseline": 2}).fillna(0)
    table = table.iloc[np.lexsort((-table.miou.mean(axis=1), kinds[table.index]))]
    ends = {"": "miou", "_low": "low", "_high": "high"}
    found = {
        f"{name}{end}": table.get((key, name), np.nan) for name in cube.variant.values for end, key in ends.items()
    }
    return pd.DataFrame(found, table.index).reset_index()


def summary(cube: xr.Dataset) -> pd.DataFrame:
    table = analysis.intervals(with_short_names(cube)).sort_values("miou", ascending=False, kind="stable")
    in_order = pd.concat(table[table.variant == name] for name in with_short_names(cube).variant.values)
    return in_order.rename(columns={"miou": "mean IoU"})


def main_table(stored: xr.Dataset) -> Table:
    """Tabulate condition × variant. For a paper, the first few variants get CIELAB, chance and the ceiling."""
    whole = with_short_names(restored(stored))
    cube = whole.isel(variant=slice(_PRINTED_VARIANTS))
    rows: dict[str, list[float]] = {"baseline:cielab": [], "chance": [], "ceiling": []}
    for name in cube.variant.values:
        own = Scores(cube.sel(variant=name))
        rows["baseline:cielab"].append(float(own.spaces.sel(encoder="baseline:cielab").mean()))
        for key in ("chance", "ceiling"):
            rows[key].append(float(own.cube[key].mean()))
    yardsticks = pd.DataFrame.from_dict(rows, "index", columns=cube.variant.values).reset_index(names="encoder")
    printed = pd.concat([_side_by_side(cube), yardsticks], ignore_index=True).drop_duplicates("encoder")
    return Table(_side_by_side(whole), {"encoder": YARDSTICK_NAMES}, printed=printed)


def _variant_lists(variants: pd.DataFrame) -> list[dict[str, list[Any]]]:
    """Find the lists whose product these variants are, or else lists for each variant."""
    variants = variants[list(CHOICES)].dropna(axis="columns")
    lists = {f"robustness.{_LISTS[key]}": values.unique().tolist() for key, values in variants.items()}
    if len(list(product(*lists.values()))) == len(variants):
        return [lists]
    return [{key: [value] for key, value in zip(lists, row, strict=True)} for row in variants.values.tolist()]


def _runs(cube: xr.Dataset, label: str, row: Provenance) -> Iterator[dict[str, Any]]:
    """Yield the settings of each command that a row needs."""
    entries = cube[["solver", "precision_setting"]].sel(encoder=label).to_dataframe()
    for (solver, precision), variants in entries[entries.solver != ""].groupby(["solver", "precision_setting"]):
        for lists in _variant_lists(variants):
            run: dict[str, Any] = {**lists, "robustness.untrained": False}
            if row.paradigm != "baseline":
                run |= {"solver": solver, "precision": precision}
            if "image" in lists["robustness.scenes"]:
                run["protocol.image"] = "YOUR_PICTURES"
            yield run


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    cube = analysis.with_short_names(cube).isel(variant=slice(_CURVE_PANELS))
    return {f"mIoU: {name}": miou_interval(cube.sel(variant=name)) for name in cube.variant.values}


def _effect(row: Any) -> str:
    return with_interval(row.difference, row.low, row.high, is_signed=True)


def _between_encoders(cube: xr.Dataset, claims: pd.DataFrame, compared: pd.DataFrame) -> str:
    trained = int(is_trained(analysis.conditions(cube)).sum())
    kind = "condition" if has_groups(cube) else "trained encoder" if trained > 1 else "row"
    among = f"the {count(contenders(cube).encoder.size, kind)}"
    if compared.p_holm.isna().all():
        return "No two encoders can be tested against each other here."
    if claims.empty:
        return f"In no variant can any two of {among} be told apart."
    if len(claims) > 1:
        counts = ", ".join(
            f"{number} {_VERDICTS[name]}" for name, number in claims.verdict.value_counts(sort=False).items()
        )
        return f"Among {among}, {len(claims)} pairs differ in some variant. Of those differences, {counts}."
    only = claims.iloc[0]
    tests = compared[compared["first"].isin([only.better, only.worse]) & compared.differs]
    row = tests.iloc[0]
    sizes = np.sign(row.difference) * np.array([row.difference, row.low, row.high])
    size = with_interval(sizes[0], *sorted(sizes[1:]))
    also = only.holds_in.removeprefix(row.variant).removeprefix("; ")
    told = f"In {row.variant}, {only.better} beats {only.worse} by {size}."
    fates = {
        "It wins in {} too.": also,
        "It loses in {}.": only.reverses_in,
        "Its lead vanishes in {}.": only.vanishes_in,
        "It is unclear in {}.": only.unclear_in,
    }
    return " ".join([told, *(fate.format(where) for fate, where in fates.items() if where)])


def _finding(cube: xr.Dataset, effects: pd.DataFrame, claims: pd.DataFrame, compared: pd.DataFrame) -> str:
    told = []
    if len(arms := effects[effects.kind == "group"]) == 1:  # more would need an adjustment, which the claims have
        row = arms.iloc[0]
        verdict = "" if row.p < ALPHA or np.isnan(row.p) else ", so the two cannot be told apart on average"
        told.append(f"For {row.effect}, mean IoU differs by {_effect(row)}{verdict}.")
    if len(changes := effects[effects.kind == "variant"]):
        row = changes.loc[changes.difference.abs().idxmax()]
        largest = ", the largest such change" if len(changes) > 1 else ""
        told.append(f"Mean IoU changes by {_effect(row)} in {row.effect}{largest}.")
        shares = analysis.variance_shares(cube).set_index("source").share.reindex(CHOICES).dropna()
        if len(shares) and contenders(cube).encoder.size > 1:
            told.append(f"The {shares.idxmax()} explains {shares.max():.0%} of the variance.")
    told += [
        f"{row.effect.capitalize()} changes mean IoU by {_effect(row)}."
        for row in effects[effects.kind == "training"].itertuples()
    ]
    return " ".join([*told, _between_encoders(cube, claims, compared)])


def finding(stored: xr.Dataset) -> str:
    compared = analysis.comparisons(cube := with_short_names(stored))
    return _finding(cube, analysis.main_effects(cube), analysis.claims(cube, compared), compared)


def section(stored: xr.Dataset) -> Section:
    cube = analysis.with_short_names(stored)
    effects = analysis.main_effects(cube)
    compared = analysis.comparisons(cube)
    claims = analysis.claims(cube, compared)
    tables: dict[str, Table | pd.DataFrame] = {
        "claims": Table(claims, printed=claims[["better", "worse", "verdict"]]),
        "scores": main_table(stored),
        "effects": Table(effects.drop(columns="kind"), _FORMATS),
        "intervals": Table(analysis.intervals(cube), _FORMATS, highest=["miou"], within=["variant"]),
        "comparisons": Table(compared, _FORMATS, printed=compared.drop(columns="differs")),
        "variance": Table(analysis.variance_shares(cube), _FORMATS),
    }
    facts = {
        "unit": unit_name(cube),
        "has_runs": has_groups(cube),
        "tested": by_unit(cube).shape[-1] >= MIN_UNITS,
        "pairs": compared.dropna(subset="difference").groupby(["first", "second"]).ngroups,
        "choices": {_LISTS[key]: cube[key].to_series().dropna().unique().tolist() for key in CHOICES},
    }
    return Section(
        figures={"scores": plot_variants(cube), "ranks": plot_robustness(cube)},
        tables=tables,
        facts=facts,
        scope=count(cube.variant.size, "variant"),
        finding=_finding(cube, effects, claims, compared),
        detectable=detectable(compared.low, compared.high, "in mean IoU"),
        warnings=[] if facts["tested"] else [f"Too few {unit_name(cube)}s for intervals or tests."],
        commands=commands(stored, ThresholdSettings.typed(stored.attrs["protocol"]), partial(_runs, stored)),
        colors=reference_colors,
        gain=partial(analysis.gains, cube),
    )
