"""The report's section on confusions."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from encoder_probe.color.spaces import lattice
from encoder_probe.experiments.confusions import SCHEMA
from encoder_probe.plotting import PAGE, Labels, finish_figure, name_rows, new_axes, styled, text
from encoder_probe.sections.section import Format, Section, Table
from encoder_probe.wording import count

_FORMATS = {
    "color": Format("Colour"),
    "delta_e": Format("ΔE00", 1),
    "median_delta_e": Format("Median ΔE00", 1),
    "worst_delta_e": Format("Worst ΔE00", 1),
    **{f"axis_{name}": Format(f"Axis: {name}*", 2) for name in "Lab"},
}
_PAIRS_SHOWN = 8


def _nearest_table(cube: xr.Dataset) -> pd.DataFrame:
    nearest = cube.delta_e.values[:, :, 0].astype(float)
    columns = {
        "encoder": cube.encoder.values,
        "median_delta_e": np.median(nearest, axis=1),
        "worst_delta_e": nearest.max(axis=1),
    }
    for channel, values in zip("Lab", cube.confusion_axis.values.T, strict=True):
        columns[f"axis_{channel}"] = values.round(3)
    best_first = np.argsort(-cube.agreement.values, kind="stable")
    return pd.DataFrame(columns).iloc[best_first]


def worst_pairs(cube: xr.Dataset, count: int) -> pd.DataFrame:
    """List, for each encoder, the colours furthest by ΔE00 from their nearest neighbour. No colour shows twice."""
    # The cube may be a selection of the colours, but a neighbour's number always refers to the whole lattice.
    codes = [to_hex(srgb) for srgb in cube.srgb.values]
    lattice_codes = [to_hex(srgb) for srgb in lattice(cube.attrs["protocol"]["steps"])]
    rows = []
    by_encoder = zip(cube.encoder.values, cube.neighbour.values[..., 0], cube.delta_e.values[..., 0], strict=True)
    for label, nearest, delta_e in by_encoder:
        used: set[str] = set()
        for color in np.argsort(-delta_e, kind="stable"):
            if len(used) >= 2 * count:
                break
            pair = (codes[color], lattice_codes[nearest[color]])
            if used.isdisjoint(pair):
                used.update(pair)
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
    rows = groups.ngroup()
    places = groups.cumcount()
    row_height = float(np.clip(8 / groups.ngroups, 0.13, 0.3))
    axes = new_axes(PAGE, 0.3 + row_height * groups.ngroups, ax)
    for column, shift in (("color", 0), ("nearest", 0.33)):
        axes.barh(rows, 0.33, 0.8, places + shift, color=pairs[column], edgecolor="#999999", linewidth=0.3)
    for row, place, delta_e in zip(rows, places, pairs.delta_e, strict=True):
        axes.text(place + 0.69, row, f"{delta_e:.0f}", fontsize="small", va="center")
    name_rows(axes, [text(name, labels) for name in pairs.encoder.unique()])
    axes.set(xticks=[], xlim=(-0.05, _PAIRS_SHOWN), frame_on=False)
    return finish_figure(axes, 1, ax)


def section(cube: xr.Dataset) -> Section:
    table = _nearest_table(cube)
    pairs = worst_pairs(cube.sel(encoder=list(table.encoder)), _PAIRS_SHOWN)
    return Section(
        figures={"worst_pairs": plot_confusions(cube)},
        tables={"nearest": Table(table, _FORMATS), "worst_pairs": Table(pairs, _FORMATS)},
        scope=count(cube.sizes["color"], "colour"),
        about="Agreement is the share of a colour's nearest neighbours in a model that are also its nearest by ΔE00.",
        colors=lambda _: cube.srgb.values[np.random.default_rng(0).permutation(cube.sizes["color"])],
    )
