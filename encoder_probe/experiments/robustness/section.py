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

from encoder_probe.experiments.robustness import analysis
from encoder_probe.experiments.robustness.analysis import contenders
from encoder_probe.experiments.robustness.cube import CHOICES, restored, with_short_names
from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.experiments.thresholds.cube import has_enough_units, reference_colors, unit_name
from encoder_probe.experiments.thresholds.section import ABOUT_IOU, IOU_FORMATS
from encoder_probe.plotting import (
    COLUMN,
    PAGE,
    Labels,
    finish_figure,
    interval_line,
    model_style,
    new_axes,
    new_figure,
    series_looks,
    styled,
    text,
)
from encoder_probe.scores.conditions import condition_pairs
from encoder_probe.sections.encoder import commands
from encoder_probe.sections.section import Section, Table, percentages
from encoder_probe.store.results import Provenance
from encoder_probe.wording import count, with_interval

_NAMED_LINES = 14
_CONTROL: dict[str, Any] = {"markerfacecolor": "white", "linestyle": "--", "linewidth": 0.8}
_FORMATS = IOU_FORMATS | percentages(share="Share of variance", share_with_untrained="Share, with untrained controls")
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
    table = analysis.intervals(cube)
    names = contenders(cube).encoder.values.tolist()
    lines = dict(zip(names, series_looks(names, range(_NAMED_LINES), labels), strict=True))
    for label, control in condition_pairs(cube):
        if label in names[:_NAMED_LINES] and control not in lines:
            lines[control] = model_style(control) | {"linewidth": 0.8}
    has_controls = len(lines) > len(names)
    if "baseline:cielab" in cube.encoder:
        lines.setdefault("baseline:cielab", model_style("baseline:cielab") | {"label": "CIELAB distance"})
    # Each line stands a little to the side, so that the intervals do not hide one another.
    offsets = np.linspace(-0.2, 0.2, len(lines) + 2)[1:-1]
    for offset, (label, look) in zip(offsets, lines.items(), strict=True):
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
    figure = new_figure(PAGE, max(3.3, 1.5 + 0.07 * len(scores)), fig)
    by_rank, by_score = figure.subplots(1, 2, width_ratios=(2, 3))
    ranks = scores.rank(ascending=False, method="min")
    for label, look in zip(scores.index, series_looks(scores.index, range(_NAMED_LINES), labels), strict=True):
        by_rank.plot(ranks.loc[label].values, **look)
    ticks = np.arange(1, len(scores) + 1)
    by_rank.set(ylabel="rank", yticks=ticks[:: 1 + len(ticks) // 30], ylim=(len(scores) + 0.4, 0.6))
    _variant_axis(by_rank, cube, labels)
    _draw_scores(by_score, cube, labels)
    return finish_figure(by_score, 3)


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


def _effect(row: Any) -> str:
    return with_interval(row.difference, row.low, row.high, is_signed=True)


def _across_variants(claims: pd.DataFrame) -> str:
    verdicts = claims.verdict.value_counts(sort=False)
    counts = ", ".join(f"{number} {_VERDICTS[name]}" for name, number in verdicts.items())
    return f"Of the differences between two models that some variant shows, {counts}."


def remarks(stored: xr.Dataset) -> str:
    cube = with_short_names(stored)
    effects = analysis.main_effects(cube)
    sentences = []
    changes = effects[effects.kind == "variant"]
    if len(changes):
        row = changes.loc[changes.difference.abs().idxmax()]
        largest = ", the largest such change" if len(changes) > 1 else ""
        sentences.append(f"Mean IoU changes by {_effect(row)} in {row.effect}{largest}.")
        shares = analysis.variance_shares(cube).set_index("source").share
        shares = shares.reindex(CHOICES).dropna()
        if len(shares) and contenders(cube).encoder.size > 1:
            sentences.append(f"The {shares.idxmax()} explains {shares.max():.0%} of the variance.")
    claims = analysis.claims(cube, analysis.comparisons(cube))
    if len(claims) and cube.variant.size > 1:
        sentences.append(_across_variants(claims))
    return " ".join(sentences)


def section(stored: xr.Dataset) -> Section:
    cube = with_short_names(stored)
    compared = analysis.comparisons(cube)
    claims = analysis.claims(cube, compared)
    tables: dict[str, Table | pd.DataFrame] = {
        "claims": Table(claims, printed=claims[["better", "worse", "verdict"]]),
        "effects": Table(analysis.main_effects(cube).drop(columns="kind"), _FORMATS),
        "variance": Table(analysis.variance_shares(cube), _FORMATS),
    }
    facts = {
        "unit": unit_name(cube),
        "tested": has_enough_units(cube),
        "pairs": compared.dropna(subset="difference").groupby(["first", "second"]).ngroups,
        "choices": {_LISTS[key]: cube[key].to_series().dropna().unique().tolist() for key in CHOICES},
    }
    return Section(
        figures={"scores": plot_variants(cube), "ranks": plot_robustness(cube)},
        tables=tables,
        facts=facts,
        scope=count(cube.variant.size, "variant"),
        about=ABOUT_IOU,
        warnings=[] if facts["tested"] else [f"Too few {unit_name(cube)}s for intervals or tests."],
        commands=commands(stored, ThresholdSettings.as_overrides(stored.attrs["protocol"]), partial(_runs, stored)),
        colors=reference_colors,
    )
