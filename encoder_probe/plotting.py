"""What all figures share. Colours are Okabe and Ito's, and never the only cue."""

import base64
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import NullFormatter

from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import SHIPPED_MARK
from encoder_probe.wording import count

P = ParamSpec("P")
Labels = Mapping[str, str] | None

COLUMN, PAGE = 3.4, 7.0  # a journal's one and two columns, in inches
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY, PALE = "#8a8a8a", "#d0d0d0"
_NO_MODELS = ("baseline:", "formula: ")
_PAPER: dict[str, Any] = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": "small",
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
    "savefig.dpi": 300,
    # Journals refuse matplotlib's default Type 3 fonts.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
}
_COMMON_DOC = """Parameters
    ----------
    {own}labels
        Text to show in place of a name, as in {{"timm:resnet18.a1_in1k": "ResNet-18"}}.
    {target}

    Returns
    -------
    matplotlib.figure.Figure
        Write it with `savefig`. A new one is made without pyplot, at a journal's column width.

    Examples"""
_users_axes: ContextVar[Axes | None] = ContextVar("users_axes", default=None)
_model_numbers: ContextVar[dict[str, int] | None] = ContextVar("model_numbers", default=None)
_CUBE_DOC = "cube\n        The stage's cube, or any selection or concatenation of its cubes.\n    "
_TARGETS = {
    "ax": "ax\n        Axes to draw into.",
    "fig": "fig\n        An empty figure or subfigure to draw into. A single panel also takes `ax`.",
}


def _paper_style() -> dict[Any, Any]:
    """Give our defaults, where the user's style has kept matplotlib's."""
    return {key: value for key, value in _PAPER.items() if matplotlib.rcParams[key] == matplotlib.rcParamsDefault[key]}  # type: ignore[index]


class PaperFigure(Figure):
    """matplotlib reads some of a style only when it draws or saves, so this figure does both in ours."""

    def draw(self, renderer: Any) -> None:
        with matplotlib.rc_context(_paper_style()):
            super().draw(renderer)

    def savefig(self, *given: Any, **named: Any) -> None:
        with matplotlib.rc_context(_paper_style()):
            super().savefig(*given, **named)


def fix_layout(figure: Figure) -> None:
    """Lay the figure out now. While it has any layout engine, matplotlib draws it twice for every file."""
    with matplotlib.rc_context(_paper_style() | {"figure.autolayout": False, "figure.constrained_layout.use": False}):
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)


def _owner(name: str) -> str:
    """Name the model whose untrained control this is, or else itself."""
    return name.partition("@untrained")[0]


def _number(name: str, numbers: dict[str, int]) -> int:
    """Give a model the next free look when it is first met. Baselines are counted apart."""
    if (owner := _owner(name)) not in numbers:
        numbers[owner] = sum(each.startswith(_NO_MODELS) == owner.startswith(_NO_MODELS) for each in numbers)
    return numbers[owner]


def look_numbers(names: Iterable[str]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for name in names:
        _number(name, numbers)
    return numbers


@contextmanager
def fixed_looks(names: Iterable[str]) -> Iterator[None]:
    """Give each of these models one colour and one marker in every figure. An outer use of this prevails."""
    outer = _model_numbers.get()
    token = _model_numbers.set(look_numbers(names) if outer is None else outer)
    try:
        yield
    finally:
        _model_numbers.reset(token)


def _row_labels(cube: object) -> list[str]:
    coords = getattr(cube, "coords", {})
    return [str(label) for dim in ("encoder", "model") if dim in coords for label in coords[dim].values.ravel()]


def styled(plot: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draw in the paper style, or only with its colours in a figure of the user's. Documents the common arguments."""
    arguments = plot.__annotations__

    @wraps(plot)
    def draw(*given: P.args, **named: P.kwargs) -> Figure:
        style = _paper_style()
        if "ax" not in arguments and (ax := named.pop("ax", None)):  # `new_panels` takes it, if one panel is drawn
            named["fig"] = ax
        if named.get("ax") or named.get("fig"):
            style = {key: value for key, value in style.items() if key in ("axes.prop_cycle", "legend.frameon")}
        token = _users_axes.set(ax if isinstance(ax := named.get("fig"), Axes) else None)
        try:
            with matplotlib.rc_context(style), fixed_looks(_row_labels(given[0] if given else None)):
                return plot(*given, **named)
        finally:
            _users_axes.reset(token)

    own = _CUBE_DOC if "cube" in arguments else ""
    common = _COMMON_DOC.format(own=own, target=_TARGETS["ax" if "ax" in arguments else "fig"])
    draw.__doc__ = plot.__doc__ and plot.__doc__.replace("Examples", common, 1)
    return draw


def new_figure(width: float, height: float, fig: Figure | None = None) -> Figure:
    """Make a figure without pyplot, so that it needs no display and is freed like any object."""
    if _users_axes.get():
        raise ProbeError("This figure has several panels. Give it fig=, or select the part of the cube for one panel.")
    return fig or PaperFigure(figsize=(width, height), layout="constrained")


def new_axes(width: float, height: float, ax: Axes | None) -> Axes:
    return ax or new_figure(width, height).subplots()


def new_panels(count: int, columns: int, height: float, fig: Figure | None, legend: float = 0.4) -> list[Axes]:
    """Make panels in rows of at most `columns`, each `height` inches high."""
    if not count:
        raise ProbeError("This cube has nothing to draw in this figure.")
    if count == 1 and (own := _users_axes.get()):
        return [own]
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = new_figure(COLUMN if count == 1 else PAGE, legend + rows * height, fig)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def color(index: int) -> Any:
    colors = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", PALETTE)
    return colors[index % len(colors)]


def series_style(index: int) -> dict[str, Any]:
    """Give one of 49 distinct pairs of colour and marker."""
    return {"color": color(index), "marker": MARKERS[(index + index // 7) % 7]}


def model_style(name: object) -> dict[str, Any]:
    """Give a model's look, within a `styled` function. A baseline is grey, and a control is its model's, but hollow."""
    name = str(name)
    if name.endswith(SHIPPED_MARK):
        return {"color": GREY, "marker": "."}
    numbers = _model_numbers.get()
    assert numbers is not None
    style = series_style(_number(name, numbers))
    if name.startswith(_NO_MODELS):
        return style | {"color": GREY}
    return style if _owner(name) == name else style | {"markerfacecolor": "white", "linestyle": "--"}


def series_looks(names: Sequence[object], named: Collection[int], labels: Labels) -> list[dict[str, Any]]:
    """Give the look of each encoder's line. Those at the `named` places have their own, and the rest are pale."""
    others = len(set(range(len(names))) - set(named))
    pale = {"color": PALE, "linewidth": 0.6, "zorder": 0, "label": count(others, "other encoder")}
    return [
        model_style(name) | {"label": text(name, labels)} if place in named else dict(pale)
        for place, name in enumerate(names)
    ]


def model_rows(axes: Axes, names: Iterable[object], ends: Any, rows: Iterable[int] | None = None) -> None:
    """Draw each model's value on the line of its interval, in its own look. `ends` is 3 × model."""
    names = list(names)
    value, low, high = np.asarray(ends, float)
    rows = list(range(len(names)) if rows is None else rows)
    looks: list[dict[str, Any]] = [model_style(name) | {"linestyle": ""} for name in names]
    axes.hlines(rows, low, high, colors=[look["color"] for look in looks])
    for x, y, look in zip(value, rows, looks, strict=True):
        axes.plot(x, y, **look)


def interval_line(axes: Axes, x: Any, ends: Any, look: Mapping[str, Any]) -> None:
    """Draw a line through 3 × point values, with a bar for each one's interval."""
    value, low, high = ends
    axes.plot(x, value, **look)
    axes.vlines(x, low, high, color=look["color"], linewidth=0.7, zorder=look.get("zorder", 2))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows of a dot plot, with the first at the top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)


def log_ticks(axis: Axis, low: float, high: float) -> None:
    ticks = [tick for power in range(-2, 4) for tick in (10.0**power, 3 * 10.0**power) if low <= tick <= high]
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_minor_formatter(NullFormatter())


def image_rows(rows: Mapping[str, Any], fig: Figure | None) -> Figure:
    """Draw a row of up to six H×W×3 sRGB images for each name."""
    figure = new_figure(PAGE, 0.1 + 1.1 * len(rows), fig)
    for panels, (name, images) in zip(figure.subplots(len(rows), 6, squeeze=False), rows.items(), strict=True):
        for axes, image in zip(panels, images, strict=False):
            axes.imshow(image, interpolation="none")
        for axes in panels:
            axes.set(xticks=[], yticks=[], frame_on=False)
        panels[0].set_ylabel(name)
    return figure


def given_name(name: str, labels: Labels) -> str | None:
    """Find the user's text for a name, or for the model whose untrained control it is."""
    if labels and name.endswith(SHIPPED_MARK) and (own := labels.get(name.removesuffix(SHIPPED_MARK))):
        return own + SHIPPED_MARK
    base, is_control, seed = name.rpartition("@untrained")
    if labels and name not in labels and is_control and base in labels:
        return f"{labels[base]} (untrained{seed.replace(':', ', seed ')})"
    return (labels or {}).get(name)


def text(name: object, labels: Labels = None, longest: int = 44) -> str:
    """Give the user's text for a name, or else the name as plain text, with its middle cut out if it is very long."""
    if (own := given_name(name := str(name), labels)) is not None:
        return own
    if len(name) > longest:
        head = longest * 5 // 14
        name = f"{name[:head]}…{name[head + 1 - longest :]}"
    return name.replace("$", r"\$").removeprefix("_")  # a legend leaves out what begins so


def finish_figure(axes: Axes, columns: int, ax: Axes | None = None) -> Figure:
    """Give the figure that holds `axes` one legend, below all its panels. The user's own `ax` gets it inside."""
    figure: Any = axes.figure
    ax = ax or _users_axes.get()
    panels = [ax] if ax else figure.axes
    entries = {
        label: handle for each in panels for handle, label in zip(*each.get_legend_handles_labels(), strict=True)
    }
    if entries and ax:
        ax.legend(entries.values(), entries)
    elif entries:
        # About 17 characters fit in an inch, and a key takes 8.
        fitting = int(17 * figure.bbox.width / figure.dpi * 8 / matplotlib.rcParams["font.size"]) // (
            8 + max(map(len, entries))
        )
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=max(1, min(columns, fitting)))
    return figure


def chance_and_ceiling(axes: Axes, cube: xr.Dataset, *, vertical: bool) -> None:
    line = axes.axvline if vertical else axes.axhline
    for name, dashes in (("chance", ":"), ("ceiling", "--")):
        if not math.isnan(value := float(cube[name].mean())):
            line(value, color="black", linestyle=dashes, linewidth=0.8, label=f"{name} ({value:.3f})")


def data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
