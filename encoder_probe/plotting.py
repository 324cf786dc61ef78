"""What all figures share. The colours are Okabe and Ito's, and a colour is never the only cue."""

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
Labels = Mapping[str, str] | None  # the user's text to show in place of a name

COLUMN, PAGE = 3.4, 7.0  # a journal's one and two columns, in inches
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#8a8a8a"
PALE = "#d0d0d0"
_BASELINE_PREFIXES = ("baseline:", "formula: ")
_PAPER_STYLE: dict[str, Any] = {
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
# What `styled` adds to the docstring of each figure.
_COMMON_DOC = """Parameters
    ----------
    {cube}labels
        Text to show in place of a name, as in {{"timm:resnet18.a1_in1k": "ResNet-18"}}.
    {target}

    Returns
    -------
    matplotlib.figure.Figure
        Write it with `savefig`. A new one is made without pyplot, at a journal's column width.

    Examples"""
_CUBE_DOC = "cube\n        The stage's cube, or any selection or concatenation of its cubes.\n    "
_TARGETS = {
    "ax": "ax\n        Axes to draw into.",
    "fig": "fig\n        An empty figure or subfigure to draw into. A single panel also takes `ax`.",
}

# Both are set while a `styled` function draws. The first is the Axes that the user gave in place of a figure.
_users_axes: ContextVar[Axes | None] = ContextVar("users_axes", default=None)
_model_numbers: ContextVar[dict[str, int] | None] = ContextVar("model_numbers", default=None)


def _paper_style() -> dict[Any, Any]:
    """Give our style for each setting that the user has left at matplotlib's default."""
    current: Mapping[Any, Any] = matplotlib.rcParams
    defaults: Mapping[Any, Any] = matplotlib.rcParamsDefault
    return {key: value for key, value in _PAPER_STYLE.items() if current[key] == defaults[key]}


class PaperFigure(Figure):
    """A figure that draws and saves itself in our style, since matplotlib reads some settings only then."""

    def draw(self, renderer: Any) -> None:
        with matplotlib.rc_context(_paper_style()):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(_paper_style()):
            super().savefig(*args, **kwargs)


def fix_layout(figure: Figure) -> None:
    """Lay the figure out now. While it has any layout engine, matplotlib draws it twice for every file."""
    with matplotlib.rc_context(_paper_style() | {"figure.autolayout": False, "figure.constrained_layout.use": False}):
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)


def _trained_name(name: str) -> str:
    """Give the name of the model whose untrained control this is. Any other name stays as it is."""
    return name.partition("@untrained")[0]


def _is_baseline(name: str) -> bool:
    return name.startswith(_BASELINE_PREFIXES)


def _look_number(name: str, numbers: dict[str, int]) -> int:
    """Give the number of a model's look. A new model is added to `numbers`. Baselines are counted separately."""
    model = _trained_name(name)
    if model not in numbers:
        numbers[model] = sum(_is_baseline(other) == _is_baseline(model) for other in numbers)
    return numbers[model]


def look_numbers(names: Iterable[str]) -> dict[str, int]:
    """Number the looks of these models in order. An untrained control shares its model's number."""
    numbers: dict[str, int] = {}
    for name in names:
        _look_number(name, numbers)
    return numbers


@contextmanager
def fixed_looks(names: Iterable[str]) -> Iterator[None]:
    """Give each of these models one colour and one marker in every figure. If this is nested, the outer one counts."""
    outer = _model_numbers.get()
    token = _model_numbers.set(look_numbers(names) if outer is None else outer)
    try:
        yield
    finally:
        _model_numbers.reset(token)


def _row_labels(cube: object) -> list[str]:
    """List a cube's models. Anything other than a cube has none."""
    coords = getattr(cube, "coords", {})
    labels = []
    for dim in ("encoder", "model"):
        if dim in coords:
            labels += [str(label) for label in coords[dim].values.ravel()]
    return labels


def _with_common_doc(plot: Callable[..., Figure]) -> str | None:
    """Give a figure's docstring, with the parameters that all figures share inserted before its examples."""
    if not plot.__doc__:
        return None
    parameters = plot.__annotations__
    cube_doc = _CUBE_DOC if "cube" in parameters else ""
    target_doc = _TARGETS["ax" if "ax" in parameters else "fig"]
    return plot.__doc__.replace("Examples", _COMMON_DOC.format(cube=cube_doc, target=target_doc), 1)


def styled(plot: Callable[P, Figure]) -> Callable[P, Figure]:
    """Make a function draw in the paper style, with fixed looks for its cube's models, and document its parameters.

    In a figure that the user gives, only the style's colours and frameless legend apply.
    """
    takes_ax = "ax" in plot.__annotations__

    @wraps(plot)
    def draw(*args: P.args, **kwargs: P.kwargs) -> Figure:
        if not takes_ax and (ax := kwargs.pop("ax", None)):  # `new_panels` uses it, if only one panel is drawn
            kwargs["fig"] = ax
        style = _paper_style()
        if kwargs.get("ax") or kwargs.get("fig"):
            style = {key: value for key, value in style.items() if key in ("axes.prop_cycle", "legend.frameon")}
        models = _row_labels(args[0]) if args else []
        target = kwargs.get("fig")
        token = _users_axes.set(target if isinstance(target, Axes) else None)
        try:
            with matplotlib.rc_context(style), fixed_looks(models):
                return plot(*args, **kwargs)
        finally:
            _users_axes.reset(token)

    draw.__doc__ = _with_common_doc(plot)
    return draw


def new_figure(width: float, height: float, fig: Figure | None = None) -> Figure:
    """Make a figure without pyplot, so that it needs no display and is freed like any object."""
    if _users_axes.get():
        raise ProbeError("This figure has several panels. Give it fig=, or select the part of the cube for one panel.")
    return fig or PaperFigure(figsize=(width, height), layout="constrained")


def new_axes(width: float, height: float, ax: Axes | None) -> Axes:
    return ax or new_figure(width, height).subplots()


def new_panels(count: int, columns: int, height: float, fig: Figure | None, legend: float = 0.4) -> list[Axes]:
    """Make panels in rows of at most `columns`, each `height` inches high, with `legend` inches to spare."""
    if not count:
        raise ProbeError("This cube has nothing to draw in this figure.")
    if count == 1 and (users_axes := _users_axes.get()):
        return [users_axes]
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = new_figure(COLUMN if count == 1 else PAGE, legend + rows * height, fig)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def color(index: int) -> Any:
    colors = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", PALETTE)
    return colors[index % len(colors)]


def series_style(index: int) -> dict[str, Any]:
    """Give one of 49 distinct pairs of colour and marker."""
    laps = index // len(PALETTE)  # with each lap through the colours, the markers shift by one
    return {"color": color(index), "marker": MARKERS[(index + laps) % len(MARKERS)]}


def model_style(name: object) -> dict[str, Any]:
    """Give a model's look, within a `styled` function. A baseline is grey. A control is like its model, but hollow."""
    name = str(name)
    if name.endswith(SHIPPED_MARK):
        return {"color": GREY, "marker": "."}
    numbers = _model_numbers.get()
    assert numbers is not None
    style = series_style(_look_number(name, numbers))
    if _is_baseline(name):
        return style | {"color": GREY}
    if _trained_name(name) != name:
        return style | {"markerfacecolor": "white", "linestyle": "--"}
    return style


def series_looks(names: Sequence[object], named: Collection[int], labels: Labels) -> list[dict[str, Any]]:
    """Give the look of each encoder's line. Those at the `named` positions have their own, and the rest are pale."""
    others = sum(place not in named for place in range(len(names)))
    looks = []
    for place, name in enumerate(names):
        if place in named:
            looks.append(model_style(name) | {"label": text(name, labels)})
        else:
            looks.append({"color": PALE, "linewidth": 0.6, "zorder": 0, "label": count(others, "other encoder")})
    return looks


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
    """Put ticks at 1 and 3 times each power of ten, written as plain numbers."""
    candidates = [factor * 10.0**power for power in range(-2, 4) for factor in (1, 3)]
    ticks = [tick for tick in candidates if low <= tick <= high]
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
    if not labels:
        return None
    if name.endswith(SHIPPED_MARK) and (label := labels.get(name.removesuffix(SHIPPED_MARK))):
        return label + SHIPPED_MARK
    if name in labels:
        return labels[name]
    model, is_control, seed = name.rpartition("@untrained")
    if is_control and model in labels:
        return f"{labels[model]} (untrained{seed.replace(':', ', seed ')})"
    return None


def text(name: object, labels: Labels = None, longest: int = 44) -> str:
    """Give the user's text for a name, or else the name as plain text, with its middle cut out if it is very long."""
    name = str(name)
    label = given_name(name, labels)
    if label is not None:
        return label
    if len(name) > longest:
        head = longest * 5 // 14
        name = f"{name[:head]}…{name[head + 1 - longest :]}"
    return name.replace("$", r"\$").removeprefix("_")  # a legend leaves out a label that begins with _


def _legend_entries(panels: Iterable[Axes]) -> dict[str, Any]:
    """Give one handle for each label in these panels."""
    entries: dict[str, Any] = {}
    for panel in panels:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    return entries


def _columns_that_fit(figure: Figure, labels: Iterable[str]) -> int:
    """Count the columns of a legend that fit across the figure."""
    # At 8 pt, about 17 characters fit in an inch. A legend's key is as wide as 8 characters.
    characters = int(17 * figure.bbox.width / figure.dpi * 8 / matplotlib.rcParams["font.size"])
    entry_width = 8 + max(map(len, labels))
    return characters // entry_width


def finish_figure(axes: Axes, columns: int, ax: Axes | None = None) -> Figure:
    """Give the figure that holds `axes` one legend, below all its panels. The user's own `ax` gets it inside."""
    figure: Any = axes.figure
    ax = ax or _users_axes.get()
    entries = _legend_entries([ax] if ax else figure.axes)
    if not entries:
        return figure
    if ax:
        ax.legend(entries.values(), entries)
    else:
        columns = min(columns, _columns_that_fit(figure, entries))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=max(1, columns))
    return figure


def chance_and_ceiling(axes: Axes, cube: xr.Dataset, *, vertical: bool) -> None:
    line = axes.axvline if vertical else axes.axhline
    for name, dashes in (("chance", ":"), ("ceiling", "--")):
        value = float(cube[name].mean())
        if not math.isnan(value):
            line(value, color="black", linestyle=dashes, linewidth=0.8, label=f"{name} ({value:.3f})")


def data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
