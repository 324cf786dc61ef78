"""The figures of stage=search."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.experiments.search import SCHEMA
from encoder_probe.experiments.search.scoring import matches_of
from encoder_probe.plotting import (
    COLUMN,
    GREY,
    PAGE,
    PALE,
    Labels,
    finish_figure,
    model_style,
    name_rows,
    new_axes,
    new_figure,
    new_panels,
    styled,
    text,
)

_SOURCE_TITLES = {"readout": "read from the embedding", "pixels": "taken from the pixels"}
_HEAD_TITLES = {"none": "as it is", "chosen": "with its colour head"}
_MOST_NAMED = 12  # encoders in the legend
_MOST_CONFUSED = 8
_WRONG_COLOR_MARK = "#D55E00"


def best_row(cube: xr.Dataset) -> xr.Dataset:
    """Select the encoder that does best with its head, and a baseline only if there is nothing else."""
    precision = cube.held_out_precision.sel(match=matches_of(cube)[0]).isel(head=-1).values
    is_control = np.isin(cube.paradigm.values, ("baseline", "untrained"))
    ranking = np.lexsort((-precision, is_control))  # the last key sorts first
    return cube.isel(encoder=ranking[0])


@styled
def plot_search(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw what a growing colour part gains in colour and costs in kind. With no kinds, it is against the weight.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> report.plot_search(xarray.open_zarr("outputs/study/search.zarr")).axes[0].get_xlabel()
    'precision for kind'
    """
    cube = SCHEMA.restore(cube)
    has_kinds = {"color", "kind"} <= set(matches_of(cube))
    match = "color" if "color" in cube.match else cube.match.values[0]
    panels = new_panels(cube.source.size, 2, 2.5, fig)
    for axes, source in zip(panels, cube.source.values, strict=True):
        for index, name in enumerate(cube.encoder.values):
            row = cube.sel(encoder=name, source=source)
            x = row.precision_at_k.sel(match="kind").values if has_kinds else row.weight.values
            y = row.precision_at_k.sel(match=match).values
            label = text(name, labels) if index < _MOST_NAMED else None
            axes.plot(x, y, label=label, **model_style(name))
            is_chosen = (row.weight.values == row.chosen_weight.item()) & (source == row.chosen_source.item())
            axes.plot(x[is_chosen], y[is_chosen], "ko", markersize=8, fillstyle="none", label="chosen")
        axes.axhline(float(cube.chance.sel(match=match)), color="black", linestyle=":", linewidth=0.8, label="chance")
        axes.set_title(f"Colour {_SOURCE_TITLES.get(source, source)}")
        axes.set_xlabel("precision for kind" if has_kinds else "weight of the colour part")
        axes.grid(True)
    panels[0].set_ylabel(f"precision for {'colour' if match == 'color' else match}")
    for axes in panels[1:]:
        axes.sharex(panels[0])
        axes.sharey(panels[0])
        axes.autoscale()
    return finish_figure(panels[0], 3)


@styled
def plot_neighbours(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw a few queries with their nearest photographs, for the best encoder. A bar marks another colour.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> report.plot_neighbours(xarray.open_zarr("outputs/study/search.zarr")).axes[0].get_title()
    'as it is'
    """
    row = best_row(SCHEMA.restore(cube))
    heads, queries, ranks, side, _, _ = row.example.shape
    figure = new_figure(PAGE, 0.6 + PAGE * queries / (heads * ranks), fig)
    panels = figure.subplots(1, heads, squeeze=False)[0]
    for axes, head in zip(panels, row["head"].values, strict=True):
        images = row.example.sel(head=head).values.astype(np.uint8)
        mosaic = np.vstack([np.hstack(of_query) for of_query in images])
        axes.imshow(mosaic, extent=(0, ranks, queries, 0))
        query, rank = np.nonzero(~row.example_matches.sel(head=head).values)
        axes.hlines(query + 1 - 2 / side, rank + 0.1, rank + 0.9, color=_WRONG_COLOR_MARK, linewidth=2)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(title=_HEAD_TITLES.get(head, head), yticks=[], frame_on=False)
        axes.set_xticks(np.arange(ranks) + 0.5, ["query", *map(str, range(1, ranks))])
        axes.tick_params(length=0)
    figure.suptitle(text(row.encoder.item(), labels))
    return figure


def confused_colors(row: xr.Dataset) -> pd.DataFrame:
    """List the pairs of colours that one encoder finds most often for each other, with a column for each head."""
    first, second = np.triu_indices(row.sizes["color"], 1)
    pairs = pd.DataFrame({"first": row.color.values[first], "second": row.color.values[second]})
    for head in row["head"].values:
        shares = row.confusion.sel(head=head, retrieved=row.color.values).values
        pairs[head] = (shares + shares.T)[first, second] / 2
    return pairs.nlargest(_MOST_CONFUSED, row["head"].values[-1])


@styled
def plot_confused_colors(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw the pairs of colours that the best encoder still confuses most with its head, and how often without it.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> report.plot_confused_colors(xarray.open_zarr("outputs/study/search.zarr")).axes[0].get_xlabel()
    'share of the neighbours'
    """
    row = best_row(SCHEMA.restore(cube))
    pairs = confused_colors(row)
    axes = new_axes(COLUMN, 1.1 + 0.2 * len(pairs), ax)
    for head in row["head"].values:
        is_chosen = head == "chosen"
        positions = np.arange(len(pairs)) + (0.2 if is_chosen else -0.2)
        axes.barh(positions, pairs[head], 0.4, color=GREY if is_chosen else PALE, label=_HEAD_TITLES.get(head, head))
    names = [f"{text(first, labels, 18)} and {text(second, labels, 18)}" for first, second in pairs.values[:, :2]]
    name_rows(axes, names)
    axes.set(xlabel="share of the neighbours", title=text(row.encoder.item(), labels, 36))
    return finish_figure(axes, 2, ax)
