"""Small multiples of accuracy, shared by the VLM sections."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.plotting import finish_figure, new_figure, series_style, text


def _panels(table: pd.DataFrame, by: str, height: float, most_columns: int = 4) -> Iterator[tuple[Axes, pd.DataFrame]]:
    groups = table.groupby(by, sort=False)
    columns = min(most_columns, groups.ngroups)
    rows = -(-groups.ngroups // columns)
    figure = new_figure(min(max(9, 3 * columns), 13), 0.9 + height * rows + 0.06 * table.model.nunique())
    for place, (name, part) in enumerate(groups):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.set_title(text(name))
        yield axes, part


def plot_intervals(table: pd.DataFrame, panel: str, columns: int, second: str | None = None) -> Figure:
    """A row for each model: accuracy with its interval. `second` names another score to show beside it."""
    models = list(dict.fromkeys(table.model))
    for place, (axes, part) in enumerate(_panels(table, panel, 0.7 + 0.22 * len(models), columns)):
        rows = part.model.map(models.index)
        axes.hlines(rows, part.low, part.high, color=series_style(0)["color"])
        axes.plot(
            part.accuracy, rows, linestyle="", markersize=5, label="accuracy, with 95% interval", **series_style(0)
        )
        if second:
            axes.plot(part[second], rows, linestyle="", markersize=7, fillstyle="none", label=second, **series_style(1))
        if "chance" in part and part.chance.notna().any():
            axes.axvline(part.chance.mean(), color="black", linestyle=":", linewidth=1, label="chance")
        axes.set_yticks(range(len(models)), [text(model) if place % columns == 0 else "" for model in models])
        axes.set(xlim=(-0.05, 1.05), ylim=(len(models) - 0.5, -0.5))
    return finish_figure(axes, 3)


def plot_against(
    table: pd.DataFrame, panel: str, x: str, label: str, *, y: str = "accuracy", ordinal: bool = False
) -> Figure:
    """Accuracy against `x`, a series for each model. An ordinal axis spaces its values evenly."""
    models = list(dict.fromkeys(table.model))
    for axes, part in _panels(table.dropna(subset=x), panel, 2.3):
        values = list(dict.fromkeys(part[x]))
        for model, rows in part.groupby("model", sort=False):
            across = rows[x].map(values.index) if ordinal else rows[x]
            order = np.argsort(across.values)
            style = series_style(models.index(model))
            axes.plot(
                across.values[order], rows[y].values[order], linewidth=1, markersize=5, label=text(model), **style
            )
        if "chance" in part and part.chance.notna().any():
            axes.axhline(part.chance.mean(), color="black", linestyle=":", linewidth=1, label="chance")
        if ordinal:
            axes.set_xticks(range(len(values)), [text(value) for value in values])
        else:
            axes.set_xlim(0, 1.15 * part[x].max() or 1)
        axes.set(ylim=(-0.05, 1.05))
        axes.set_xlabel(label, fontsize=8)
    axes.figure.supylabel("accuracy" if y == "accuracy" else f"{y} accuracy", fontsize=10)
    return finish_figure(axes, 3)
