"""An encoder's similarity fields around the references, in the a*b* plane."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray
from scipy.interpolate import griddata

from encoder_probe.color.spaces import Floats, lab_to_srgb
from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.experiments.thresholds.cube import protocol_of
from encoder_probe.experiments.thresholds.statistics import models_first
from encoder_probe.plotting import new_figure, text
from encoder_probe.stimuli.cells import region_boundary

FIELD_RANGE = 3.0  # the colour scale ends at this multiple of the cut
_MODEL, _GAMUT = "#D55E00", "#000000"
_TILE = 64  # pixels a side


@dataclass(frozen=True)
class _Disc:
    centre: Floats  # a*b*
    radius: float
    offsets: Floats  # sample × 2, in a*b*
    values: Floats  # sample
    outline: Floats  # offsets of the human region


def relative_to_cut(cube: xr.Dataset) -> Floats:
    """Each distance as a length, in units of the length at its cell's cut; encoder × chroma × hue × sample."""
    length = cube.distance.values.copy()
    np.sqrt(length, out=length, where=(cube.metric.values == "cosine")[:, None, None, None])
    places = cube.inside.values.sum(axis=-1, keepdims=True)[None] - 1
    cut = np.take_along_axis(np.sort(length, axis=-1), places, axis=-1)
    return np.divide(length, cut, out=np.where(length > 0, np.float32(np.inf), length + 1), where=cut > 0)


def human_outlines(cube: xr.Dataset, points: int = 72) -> Floats:
    """cell × points × 2 offsets in a*b*."""
    protocol = protocol_of(cube)
    references = cube.reference_lab.values.reshape(-1, 3)
    return np.stack([region_boundary(lab, protocol.formula, protocol.threshold, points) for lab in references])


def gamut_excess(lightness: float, ab: Floats) -> Floats:
    """Positive outside sRGB, negative inside."""
    srgb = lab_to_srgb(np.concatenate([np.full((*ab.shape[:-1], 1), lightness), ab], axis=-1))
    return np.abs(srgb - 0.5).max(axis=-1) - 0.5


def _discs(cube: xr.Dataset) -> list[_Disc]:
    centres = cube.reference_lab.values[..., 1:].reshape(-1, 2)
    offsets = cube.lab.values[..., 1:].reshape(len(centres), -1, 2) - centres[:, None]
    values = relative_to_cut(cube).reshape(len(centres), -1).clip(max=2 * FIELD_RANGE)
    return [
        _Disc(centre, 2 * float(np.hypot(*outline.T).max()), offset, value, outline)
        for centre, offset, value, outline in zip(centres, offsets, values, human_outlines(cube), strict=True)
    ]


def _sample_field(disc: _Disc, offsets: Floats) -> Floats:
    """The field at a*b* offsets (..., 2): linear between samples, nearest beyond them, NaN off the disc."""
    on_disc = np.hypot(offsets[..., 0], offsets[..., 1]) <= disc.radius
    values = griddata(disc.offsets, disc.values, offsets[on_disc], "nearest")
    if len(disc.values) >= 16:
        linear = griddata(disc.offsets, disc.values, offsets[on_disc], "linear")
        values = np.where(np.isnan(linear), values, linear)
    field = np.full(on_disc.shape, np.nan)
    field[on_disc] = values
    return field


def _paint(
    axes: Axes, x: Floats, y: Floats, field: Floats, excess: Floats, outlines: list[Floats], clips: bool
) -> AxesImage:
    image = axes.imshow(
        field, origin="lower", extent=(x[0], x[-1], y[0], y[-1]), cmap="cividis_r", vmin=0, vmax=FIELD_RANGE
    )
    if (field < 0.99).any() and (field > 1).any():
        axes.contour(x, y, field, [1], colors=_MODEL, linewidths=1)
    if (excess > 0).any() and (excess < 0).any():
        axes.contour(x, y, excess, [0], colors=_GAMUT, linewidths=0.9)
    clipped = np.where(np.isnan(field), np.nan, excess)
    if clips and (clipped > 0).any():
        hatched = axes.contourf(x, y, clipped, [0, 1e9], colors="none", hatches=["/////"])
        hatched.set(edgecolor="#ffffff90", linewidth=0)
    closed = [np.vstack([outline, outline[:1]]) for outline in outlines]
    axes.add_collection(LineCollection(closed, colors="black", linewidths=0.8, linestyles=(0, (3, 1.5))))
    return image


def _draw_plane(axes: Axes, discs: list[_Disc], lightness: float, clips: bool) -> AxesImage:
    """True to scale. A disc that would hide much of a more saturated one is left to the grid below."""
    shown: list[_Disc] = []
    for disc in sorted(discs, key=lambda each: -round(float(np.hypot(*each.centre)), 6)):
        if all(np.hypot(*(disc.centre - other.centre)) > 0.55 * (disc.radius + other.radius) for other in shown):
            shown.append(disc)
    reach = max(100, *(1.03 * (np.abs(disc.centre).max() + disc.radius) for disc in shown))
    axis = np.linspace(-reach, reach, 700)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1)
    field, nearest = np.full(plane.shape[:2], np.nan), np.full(plane.shape[:2], np.inf)
    for disc in shown:
        x, y = (slice(*np.searchsorted(axis, [at - disc.radius, at + disc.radius])) for at in disc.centre)
        offsets = plane[y, x] - disc.centre
        away = np.hypot(offsets[..., 0], offsets[..., 1]) / disc.radius
        mine: NDArray[np.bool_] = (away < nearest[y, x]) & (away <= 1)
        field[y, x][mine], nearest[y, x][mine] = _sample_field(disc, offsets[mine]), away[mine]
    axes.set(xlabel="a*", ylabel="b*")
    outlines = [disc.centre + disc.outline for disc in shown]
    return _paint(axes, axis, axis, field, gamut_excess(lightness, plane), outlines, clips)


def _draw_grid(axes: Axes, discs: list[_Disc], cube: xr.Dataset, lightness: float, clips: bool) -> None:
    """Every cell at the same size, with a* to the right and b* up."""
    rows, columns = cube.chance.shape
    tile = max(8, min(_TILE, int(1000 / np.sqrt(len(discs)))))
    side = ((np.arange(tile) + 0.5) / tile - 0.5) * 2.1
    unit = np.stack(np.meshgrid(side, side), axis=-1)
    field, excess = np.empty((2, rows * tile, columns * tile))
    outlines = []
    for index, disc in enumerate(discs):
        row, column = divmod(index, columns)
        place = np.s_[row * tile : (row + 1) * tile, column * tile : (column + 1) * tile]
        field[place] = _sample_field(disc, unit * disc.radius)
        excess[place] = np.where(
            np.isnan(field[place]), np.nan, gamut_excess(lightness, disc.centre + unit * disc.radius)
        )
        outlines.append(disc.outline / (2.1 * disc.radius) + (column, row))
    x, y = (np.linspace(-0.5, count - 0.5, count * tile) for count in (columns, rows))
    _paint(axes, x, y, field, excess, outlines, clips)
    for set_ticks, values in ((axes.set_xticks, cube.hue.values), (axes.set_yticks, cube.chroma.values)):
        ticks = np.arange(0, len(values), -(-len(values) // 24))
        set_ticks(ticks, [f"{value:g}" for value in values[ticks]])
    axes.set(xlabel="hue (°); each disc is scaled to its own radius", ylabel="chroma", frame_on=False)


def plot_fields(cube: xr.Dataset, encoder: str | None = None) -> Figure:
    """Draws one encoder's similarity fields, in the a*b* plane and cell by cell.

    Parameters
    ----------
    cube
        A threshold cube, from `probe` or `xarray.open_zarr(...).load()`.
    encoder
        A label in the cube. The default is the best-ranked model.

    Returns
    -------
    matplotlib.figure.Figure
        Made without pyplot. Write it with `savefig`.

    Raises
    ------
    ProbeError
        If the cube has no such encoder.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> report.plot_fields(cube, "baseline:oklab").axes[0].get_title()
    'baseline:oklab at L* = 50'
    """
    labels = [str(label) for label in models_first(cube).encoder.values]
    encoder = labels[0] if encoder is None else encoder
    if encoder not in cube.indexes["encoder"]:
        raise ProbeError(f"The cube has no encoder {encoder!r}.{did_you_mean(encoder, labels)}")
    own, protocol = cube.sel(encoder=[encoder]), protocol_of(cube)
    discs, clips = _discs(own), protocol.gamut == "clip"

    figure = new_figure(11, 11.6)
    plane, grid = figure.subplots(2, 1, height_ratios=(3.1, 1))
    image = _draw_plane(plane, discs, protocol.lightness, clips)
    _draw_grid(grid, discs, own, protocol.lightness, clips)
    bar = plane.inset_axes((1.03, 0.2, 0.025, 0.6))
    figure.colorbar(image, cax=bar, extend="max", label="length from the reference's embedding ÷ length at the cut")
    interpolated = 1 - float(own.measured.mean())
    note = f"; {interpolated:.0%} of samples interpolated" if interpolated else ""
    plane.set_title(f"{text(encoder)} at L* = {protocol.lightness:g}{note}", fontsize=11)
    keys = [
        Line2D([], [], color="black", linestyle=(0, (3, 1.5)), linewidth=0.8, label="human region"),
        Line2D([], [], color=_MODEL, label="encoder's region"),
        Line2D([], [], color=_GAMUT, linewidth=0.9, label="sRGB gamut boundary"),
        *([Patch(facecolor="#7c7b78", edgecolor="white", hatch="/////", label="clipped")] if clips else []),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure
