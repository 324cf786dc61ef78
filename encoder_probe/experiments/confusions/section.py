"""The report's section on confusions."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from encoder_probe.color.spaces import Floats, lattice
from encoder_probe.experiments.confusions import SCHEMA
from encoder_probe.experiments.confusions.cube import agreement_by_color
from encoder_probe.plotting import PAGE, Labels, finish_figure, name_rows, new_axes, styled, text
from encoder_probe.stages.controls import trained_or_all
from encoder_probe.stages.section import Format, Section, Table, percentages
from encoder_probe.stats import as_units, mean_interval, skewed_interval, tied_with
from encoder_probe.wording import best_of, count, with_interval

_FORMATS = {
    **percentages("agreement", "chance"),
    "color": Format("Colour"),
    "delta_e": Format("ΔE00", 1),
    "median_delta_e": Format("Median ΔE00", 1),
    "worst_delta_e": Format("Worst ΔE00", 1),
    **{f"axis_{name}": Format(f"Axis: {name}*", 2) for name in "Lab"},
}
_ERRORS = ["median_delta_e", "worst_delta_e"]
_PAIRS_SHOWN = 8
_BLOCKS = 3  # along each channel


def _scores(cube: xr.Dataset) -> pd.DataFrame:
    nearest = cube.delta_e.values[:, :, 0].astype(float)
    columns = {
        "encoder": cube.encoder.values,
        "agreement": cube.agreement.values,
        "chance": float(cube.chance),
        "median_delta_e": np.median(nearest, axis=1),
        "worst_delta_e": nearest.max(axis=1),
        **{f"axis_{name}": values.round(3) for name, values in zip("Lab", cube.confusion_axis.values.T, strict=True)},
    }
    return pd.DataFrame(columns).sort_values("agreement", ascending=False, kind="stable")


def _with_intervals(cube: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    ends = pd.DataFrame(curve_scores(cube)["agreement"].T, columns=["agreement", "low", "high"])
    return pd.concat([table.encoder, ends.loc[table.index], table[_ERRORS]], axis=1)


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return _with_intervals(cube, _scores(cube)).rename(columns={name: _FORMATS[name].heading for name in _ERRORS})


def worst_pairs(cube: xr.Dataset, count: int) -> pd.DataFrame:
    """List, for each encoder, the colours furthest by ΔE00 from their nearest neighbour. No colour shows twice."""
    codes, neighbours = (
        list(map(to_hex, each)) for each in (cube.srgb.values, lattice(cube.attrs["protocol"]["steps"]))
    )
    rows = []
    for label, partner, delta_e in zip(
        cube.encoder.values, cube.neighbour.values[..., 0], cube.delta_e.values[..., 0], strict=True
    ):
        used: set[str] = set()
        for color in np.argsort(-delta_e, kind="stable"):
            if len(used) < 2 * count and not used & {*(pair := (codes[color], neighbours[partner[color]]))}:
                used |= {*pair}
                rows.append((label, *pair, float(delta_e[color])))
    return pd.DataFrame(rows, columns=["encoder", "color", "nearest", "delta_e"])


@styled
def plot_confusions(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw each encoder's worst pairs of a colour and its nearest neighbour, with their ΔE00.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/confusions.zarr")
    >>> report.plot_confusions(cube).axes[0].get_yticklabels()[0].get_text() in cube.encoder
    True
    """
    cube = SCHEMA.restore(cube)
    pairs = worst_pairs(cube.sortby("agreement", ascending=False), _PAIRS_SHOWN)
    groups = pairs.groupby("encoder", sort=False)
    rows, places = groups.ngroup(), groups.cumcount()
    axes = new_axes(PAGE, 0.3 + max(0.13, min(0.3, 8 / groups.ngroups)) * groups.ngroups, ax)
    for column, shift in (("color", 0), ("nearest", 0.33)):
        axes.barh(rows, 0.33, 0.8, places + shift, color=pairs[column], edgecolor="#999999", linewidth=0.3)
    for row, place, delta_e in zip(rows, places, pairs.delta_e, strict=True):
        axes.text(place + 0.69, row, f"{delta_e:.0f}", fontsize="small", va="center")
    name_rows(axes, [text(name, labels) for name in pairs.encoder.unique()])
    axes.set(xticks=[], xlim=(-0.05, _PAIRS_SHOWN), frame_on=False)
    return finish_figure(axes, 1, ax)


def _blocks(cube: xr.Dataset) -> pd.Series:
    """Number each colour's block. Near colours share their neighbours, so the units are blocks of the lattice."""
    return pd.Series((cube.srgb.values * _BLOCKS).astype(int).clip(max=_BLOCKS - 1) @ _BLOCKS ** np.arange(3))


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    by_color = agreement_by_color(cube.delta_e.values, cube.attrs["protocol"])
    return {"agreement": mean_interval(as_units(by_color, _blocks(cube)))}


def _gain(cube: xr.Dataset, *labels: str) -> list[dict[str, float]]:
    trained, untrained = agreement_by_color(cube.delta_e.sel(encoder=list(labels)).values, cube.attrs["protocol"])
    low, high = skewed_interval(as_units(trained - untrained, _blocks(cube)))
    scores = {"trained": trained.mean(), "untrained": untrained.mean()}
    return [{**scores, "gain": trained.mean() - untrained.mean(), "low": low, "high": high}]


def finding(cube: xr.Dataset) -> str:
    own = trained_or_all(cube)
    ends = curve_scores(own)["agreement"]
    best = int(ends[0].argmax())
    subject = best_of(own.encoder.values[best], own.encoder.size, tied_with(best, *ends[1:]))
    share = with_interval(*ends[:, best], percent=True)
    return f"{subject} agrees with ΔE00 on {share} of the nearest neighbours; chance is {float(cube.chance):.1%}."


def section(cube: xr.Dataset) -> Section:
    table = _scores(cube)
    printed = _with_intervals(cube, table)
    return Section(
        figures={"confusions": plot_confusions(cube)},
        tables={
            "confusions_summary": Table(table, _FORMATS, printed=printed, highest=["agreement"], lowest=_ERRORS),
            "confusions_worst_pairs": Table(worst_pairs(cube.sel(encoder=list(table.encoder)), _PAIRS_SHOWN), _FORMATS),
        },
        prefix="",
        scope=count(cube.sizes["color"], "colour"),
        finding=finding(cube),
        colors=lambda _: cube.srgb.values[np.random.default_rng(0).permutation(cube.sizes["color"])],
        gain=partial(_gain, cube),
    )
