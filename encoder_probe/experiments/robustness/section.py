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
from encoder_probe.experiments.thresholds.section import IOU_FORMATS
from encoder_probe.plotting import (
    GREY,
    PAGE,
    Labels,
    finish_figure,
    new_figure,
    series_looks,
    series_style,
    styled,
    text,
)
from encoder_probe.stages.controls import control_pairs
from encoder_probe.stages.encoder_section import commands
from encoder_probe.stages.section import Section, Table, percentages
from encoder_probe.stats import MIN_UNITS, mean_interval
from encoder_probe.store.results import Provenance
from encoder_probe.wording import count

_NAMED_LINES = 14

_FORMATS = IOU_FORMATS | percentages(share="Share of variance", share_with_untrained="Share, with untrained controls")
_CURVE_PANELS = 12
_LISTS = dict(zip(CHOICES, ("scenes", "lightnesses", "seeds", "readouts"), strict=True))


def _variant_axis(axes: Axes, cube: xr.Dataset, labels: Labels) -> None:
    names = [text(name, labels) for name in cube.variant.values]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 50 else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_xlim(-0.3, len(names) - 0.7)


@styled
def plot_robustness(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw each encoder's rank and score in each variant, with the untrained controls dashed.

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
    everyone = cube.miou.to_pandas()
    ranks = scores.rank(ascending=False, method="min")
    named = list(scores.index[:_NAMED_LINES])
    figure = new_figure(PAGE, max(3.3, 1.5 + 0.07 * len(scores)), fig)
    by_rank, by_score = figure.subplots(1, 2)
    for label, look in zip(scores.index, series_looks(scores.index, range(_NAMED_LINES), labels), strict=True):
        by_rank.plot(ranks.loc[label].values, **look)
        by_score.plot(scores.loc[label].values, **look)
    for label, control in control_pairs(cube):
        if label in named and control not in named:
            look = series_style(named.index(label)) | {"markerfacecolor": "white"}
            by_score.plot(everyone.loc[control].values, linestyle="--", linewidth=0.8, **look)
            by_score.plot([], "ko--", markerfacecolor="white", linewidth=0.8, label="its untrained control")
    for label in {"baseline:cielab"} & set(everyone.index) - set(scores.index):
        by_score.plot(everyone.loc[label].values, "_-.", color=GREY, linewidth=1, label="CIELAB distance")
    ticks = np.arange(1, len(scores) + 1)
    by_rank.set(ylabel="rank", yticks=ticks[:: 1 + len(ticks) // 30], ylim=(len(scores) + 0.4, 0.6))
    by_score.set(ylabel=f"mean IoU (chance is {float(cube.chance.mean()):.2f})")
    for axes in (by_rank, by_score):
        _variant_axis(axes, cube, labels)
        axes.grid(True)
    return finish_figure(by_score, 3)


def summary(cube: xr.Dataset) -> pd.DataFrame:
    """Tabulate mIoU by encoder and variant, best on average first."""
    table = analysis.with_short_names(cube).miou.to_pandas().rename_axis(columns=None)
    return table.loc[table.mean(axis=1).sort_values(ascending=False, kind="stable").index].reset_index()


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
    return {f"mIoU: {name}": mean_interval(by_unit(cube.iou.sel(variant=name))) for name in cube.variant.values}


def _with_intervals(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each variant and encoder."""
    names = ["miou", "low", "high"]
    parts = {name: mean_interval(by_unit(cube.iou.sel(variant=name))).T for name in cube.variant.values}
    tables = {name: pd.DataFrame(values, cube.encoder.values, names) for name, values in parts.items()}
    return pd.concat(tables, names=["variant", "encoder"]).dropna(subset="miou").reset_index()


def _finding(cube: xr.Dataset, claims: pd.DataFrame, compared: pd.DataFrame) -> str:
    if compared.p_holm.isna().all():
        return "No two encoders can be tested against each other here."
    if claims.empty:
        return "No encoder beats another in any variant, by paired tests at the 5% level."
    if len(claims) == 1:
        only = claims.iloc[0]
        fate = {"holds": "in every variant", "incomplete": "wherever both were measured"}.get(only.verdict)
        rest = fate or f"in {only.holds_in}, but " + (
            f"loses in {only.reverses_in}" if only.reverses_in else f"not in {only.vanishes_in}"
        )
        return f"{only.better} beats {only.worse} {rest} (paired tests at the 5% level)."
    holds, vanishes, reverses = (int((claims.verdict == each).sum()) for each in ("holds", "vanishes", "reverses"))
    told = f"Paired tests find {len(claims)} differences between encoders in some variant."
    return f"{told} Holding in every variant: {holds}. Vanishing in some: {vanishes}. Reversing: {reverses}."


def section(stored: xr.Dataset) -> Section:
    cube = analysis.with_short_names(stored)
    scores = summary(stored)
    compared = analysis.comparisons(cube)
    claims = analysis.claims(compared)
    tables: dict[str, Table | pd.DataFrame] = {
        "claims": Table(claims, printed=claims[["better", "worse", "verdict"]]),
        "scores": Table(scores, printed=scores.iloc[:, :7], highest=list(scores.columns[1:7])),
        "intervals": Table(_with_intervals(cube), _FORMATS, highest=["miou"], within=["variant"]),
        "comparisons": Table(compared, _FORMATS, printed=compared.drop(columns="differs")),
        "variance": Table(analysis.variance_shares(cube), _FORMATS),
    }
    facts = {
        "unit": unit_name(cube),
        "tested": by_unit(cube.iou).shape[-1] >= MIN_UNITS,
        "pairs": compared.dropna(subset="difference").groupby(["first", "second"]).ngroups,
        "choices": {_LISTS[key]: cube[key].to_series().dropna().unique().tolist() for key in CHOICES},
    }
    return Section(
        figures={"ranks": plot_robustness(cube)},
        tables=tables,
        facts=facts,
        scope=count(cube.variant.size, "variant"),
        finding=_finding(cube, claims, compared),
        warnings=[] if facts["tested"] else [f"Too few {unit_name(cube)}s for intervals or tests."],
        commands=commands(stored, ThresholdSettings.typed(stored.attrs["protocol"]), partial(_runs, stored)),
        colors=reference_colors,
        gain=partial(analysis.gains, cube),
    )
