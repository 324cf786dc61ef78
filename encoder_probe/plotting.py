"""What all figures share. Colours are Okabe and Ito's, and never the only cue."""

import base64
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#8a8a8a"
_PARADIGMS = ("supervised", "self-supervised", "language-supervised", "unsupervised")
_OTHER_KINDS = {
    "baseline": {"color": GREY, "marker": "X"},
    "untrained": {"color": PALETTE[5], "marker": "o", "markerfacecolor": "white"},
}


def new_figure(width: float, height: float) -> Figure:
    """Made without pyplot, so it needs no display and is freed like any object."""
    return Figure(figsize=(width, height), layout="constrained")


def series_style(index: int) -> dict[str, Any]:
    """49 distinct pairs of colour and marker."""
    return {"color": PALETTE[index % 7], "marker": MARKERS[(index + index // 7) % 7]}


def paradigm_style(paradigm: str) -> dict[str, Any]:
    """For points without a line."""
    other = _OTHER_KINDS.get(paradigm, {"color": "#000000", "marker": "P"})
    look = series_style(_PARADIGMS.index(paradigm)) if paradigm in _PARADIGMS else other
    return look | {"linestyle": "", "markersize": 5, "label": text(paradigm)}


def text(label: object, longest: int = 56) -> str:
    """A name as plain text, with its middle cut out if it is very long."""
    name = str(label)
    if len(name) > longest:
        head = longest * 5 // 14
        name = f"{name[:head]}…{name[head + 1 - longest :]}"
    return name.replace("$", r"\$")


def finish_figure(axes: Axes, columns: int) -> Figure:
    """Styles all the panels of the figure that holds `axes`, and gives them one legend below."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8)
        each.title.set_fontsize(10)
        each.set_axisbelow(True)
    entries = {
        label: handle for each in figure.axes for handle, label in zip(*each.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
    return figure


def chance_and_ceiling(axes: Axes, cube: xr.Dataset, *, vertical: bool) -> None:
    line = axes.axvline if vertical else axes.axhline
    for name, dashes in (("chance", ":"), ("ceiling", "--")):
        value = float(cube[name].mean())
        line(value, color="black", linestyle=dashes, linewidth=1, label=f"{name} ({value:.3f})")


def data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
