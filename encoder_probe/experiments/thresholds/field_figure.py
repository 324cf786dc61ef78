"""An encoder's similarity fields around the references, in the a*b* plane and, for a ball, along L*."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import KDTree

from encoder_probe.color.spaces import Floats, lab_to_srgb
from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.experiments.thresholds.cube import protocol_of, thinned, unit_name
from encoder_probe.experiments.thresholds.score_figures import name_references, tick_places
from encoder_probe.experiments.thresholds.statistics import Cube, Ranking
from encoder_probe.plotting import PAGE, Labels, new_figure, styled, text
from encoder_probe.stimuli.cells import AB_PLANE, region_boundary, region_outline, sampling_radius
from encoder_probe.stimuli.protocol import Protocol

FIELD_RANGE = 3.0  # the colour scale ends at this multiple of the cut
_MODEL_COLOR = "#D55E00"
_GAMUT_COLOR = "#000000"
_DASHED = (0, (3, 1.5))
_TILE = 64  # pixels a side
_NAMED_COLUMNS = 10
_MOST_NAMES = 200
MOST_CELLS = 300
_MOST_SAMPLES = 1500  # of a cell, for the triangulation
_LEAST_SAMPLES = 16  # for a triangulation
_MOST_TICKS = 24


@dataclass(frozen=True)
class _Disc:
    """A cell's disc, or a section through its ball."""

    reference: Floats  # CIELAB
    plane: Floats  # 2 × 3, the CIELAB directions of x and y
    radius: float
    offsets: Floats  # sample × 2 in a*b*, or sample × 3 in CIELAB
    values: Floats  # sample; its length over the length at the cut
    outline: Floats  # points × 2 in the plane, of the formula's region

    @property
    def centre(self) -> Floats:
        return self.reference[1:]

    @cached_property
    def linear(self) -> LinearNDInterpolator:
        return LinearNDInterpolator(self.offsets, self.values)


def relative_to_cut(cube: xr.Dataset) -> Floats:
    """Give each distance as a length, in units of the length at its cell's cut; encoder × chroma × hue × sample."""
    length = cube.distance.values.copy()
    is_cosine = cube.metric.values == "cosine"
    np.sqrt(length, out=length, where=is_cosine[:, None, None, None])
    last_inside = cube.inside.values.sum(axis=-1, keepdims=True)[None] - 1
    cut = np.take_along_axis(np.sort(length, axis=-1), last_inside, axis=-1)
    # Where the cut is 0, a sample is either at the cut or infinitely far beyond it. NaN stays NaN.
    if_cut_is_zero = np.where(length > 0, np.float32(np.inf), length + 1)
    return np.divide(length, cut, out=if_cut_is_zero, where=cut > 0)


def _gamut_excess(lab: Floats) -> Floats:
    """Give a number that is positive outside sRGB, and negative inside."""
    return np.abs(lab_to_srgb(lab) - 0.5).max(axis=-1) - 0.5


def _lightness_plane(reference: Floats) -> Floats:
    """Give the plane with chroma to the right and L* up."""
    hue = np.arctan2(reference[2], reference[1])
    return np.array([[0, np.cos(hue), np.sin(hue)], [1, 0, 0]])


def _discs(cube: xr.Dataset, *, along_lightness: bool = False) -> list[_Disc]:
    protocol = protocol_of(cube)
    references = cube.reference_lab.values.reshape(-1, 3)
    samples = cube.lab.values.reshape(len(references), -1, 3)
    offsets = (samples - references[:, None])[..., -len(protocol.space) :]
    values = relative_to_cut(cube).reshape(len(references), -1).clip(max=2 * FIELD_RANGE)
    stride = math.ceil(cube.sizes["sample"] / _MOST_SAMPLES)
    discs = []
    for cell, reference in enumerate(references):
        if along_lightness:
            plane = _lightness_plane(reference)
            outline = region_boundary(reference, protocol.formula, protocol.threshold, 72, plane)
        else:
            plane = AB_PLANE
            outline = region_outline(reference, protocol, every=5)
        radius = sampling_radius(reference, protocol)
        discs.append(_Disc(reference, plane, radius, offsets[cell, ::stride], values[cell, ::stride], outline))
    return discs


def _interpolate(disc: _Disc, places: Floats) -> Floats:
    """Interpolate the field linearly between the samples. Beyond them, take the nearest sample's value."""
    values = disc.linear(places) if len(disc.values) >= _LEAST_SAMPLES else np.full(len(places), np.nan)
    is_beyond = np.isnan(values)
    _, nearest = KDTree(disc.offsets).query(places[is_beyond])
    values[is_beyond] = disc.values[nearest]
    return values


def _sample_field(disc: _Disc, offsets: Floats) -> Floats:
    """Give 2 × …: the field and the gamut excess at … × 2 offsets in the disc's plane. Both are NaN off the disc."""
    on_disc = np.hypot(offsets[..., 0], offsets[..., 1]) <= disc.radius
    steps = offsets[on_disc] @ disc.plane
    field_and_excess = np.full((2, *on_disc.shape), np.nan)
    field_and_excess[0, on_disc] = _interpolate(disc, steps[:, -disc.offsets.shape[1] :])
    field_and_excess[1, on_disc] = _gamut_excess(disc.reference + steps)
    return field_and_excess


def _paint(
    axes: Axes, x: Floats, y: Floats, field: Floats, excess: Floats, outlines: list[Floats], clips: bool
) -> AxesImage:
    """Draw a field with the encoder's region, the gamut's boundary and the formula's outlines."""
    image = axes.imshow(
        field, origin="lower", extent=(x[0], x[-1], y[0], y[-1]), cmap="cividis_r", vmin=0, vmax=FIELD_RANGE
    )
    if (field < 0.99).any() and (field > 1).any():
        axes.contour(x, y, field, [1], colors=_MODEL_COLOR, linewidths=0.7)
    if (excess > 0).any() and (excess < 0).any():
        axes.contour(x, y, excess, [0], colors=_GAMUT_COLOR, linewidths=0.6)
    clipped = np.where(np.isnan(field), np.nan, excess)
    if clips and (clipped > 0).any():
        hatched = axes.contourf(x, y, clipped, [0, 1e9], colors="none", hatches=["/////"])
        hatched.set(edgecolor="#ffffff90", linewidth=0)
    closed = [np.vstack([outline, outline[:1]]) for outline in outlines]
    axes.add_collection(LineCollection(closed, colors="black", linewidths=0.55, linestyles=_DASHED))
    return image


def _without_overlaps(discs: list[_Disc]) -> list[_Disc]:
    """Leave out each disc that would hide much of a more saturated one."""

    def chroma(disc: _Disc) -> float:
        return round(float(np.hypot(*disc.centre)), 6)

    def are_apart(first: _Disc, second: _Disc) -> bool:
        return np.hypot(*(first.centre - second.centre)) > 0.55 * (first.radius + second.radius)

    shown: list[_Disc] = []
    for disc in sorted(discs, key=chroma, reverse=True):
        if all(are_apart(disc, other) for other in shown):
            shown.append(disc)
    return shown


def _draw_plane(axes: Axes, discs: list[_Disc], lightness: float | None, clips: bool) -> AxesImage:
    """Draw the plane to scale. The discs that it has no room for are in the grid below.

    `lightness` is None where each disc has its own, and so its own gamut boundary.
    """
    shown = _without_overlaps(discs)
    reach = 1.03 * max(np.abs(disc.centre).max() + disc.radius for disc in shown)
    if lightness is not None:
        reach = max(100, reach)
    axis = np.linspace(-reach, reach, 700)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1)
    field_and_excess = np.full((2, *plane.shape[:2]), np.nan)
    # Each pixel goes to the disc whose centre is nearest, in units of that disc's radius.
    nearest = np.full(plane.shape[:2], np.inf)
    for disc in shown:
        left, bottom = np.searchsorted(axis, disc.centre - disc.radius)
        right, top = np.searchsorted(axis, disc.centre + disc.radius)
        x = slice(left, right)
        y = slice(bottom, top)
        offsets = plane[y, x] - disc.centre
        radii = np.hypot(offsets[..., 0], offsets[..., 1]) / disc.radius
        is_nearest: NDArray[np.bool_] = (radii < nearest[y, x]) & (radii <= 1)
        field_and_excess[:, y, x][:, is_nearest] = _sample_field(disc, offsets[is_nearest])
        nearest[y, x][is_nearest] = radii[is_nearest]
    field, excess = field_and_excess
    if lightness is not None:
        excess = _gamut_excess(plane @ AB_PLANE + (lightness, 0, 0))
    axes.set(xlabel="a*", ylabel="b*")
    return _paint(axes, axis, axis, field, excess, [disc.centre + disc.outline for disc in shown], clips)


def _grid_shape(cube: xr.Dataset) -> tuple[int, int]:
    if unit_name(cube) == "hue":
        return cube.sizes["chroma"], cube.sizes["hue"]
    cells = cube.chance.size
    columns = max(_NAMED_COLUMNS, int(np.sqrt(3 * cells)))
    columns = min(cells, columns)
    return math.ceil(cells / columns), columns


def _ticks(values: Floats) -> tuple[NDArray[np.intp], list[str]]:
    places = tick_places(len(values), _MOST_TICKS)
    return places, [f"{value:g}" for value in values[places]]


def _draw_grid(axes: Axes, discs: list[_Disc], cube: xr.Dataset, clips: bool, labels: Labels) -> None:
    """Draw every cell at the same size. Named references run in reading order, with room for a name above each."""
    rows, columns = _grid_shape(cube)
    is_named = unit_name(cube) == "reference"
    tile = int(np.clip(1000 / np.sqrt(len(discs)), 8, _TILE))
    span = 2.6 if is_named else 2.1  # of a tile, in radii
    side = ((np.arange(tile) + 0.5) / tile - 0.5) * span
    tile_offsets = np.stack(np.meshgrid(side, side), axis=-1)
    field_and_excess = np.full((2, rows * tile, columns * tile), np.nan)
    outlines = []
    for index, disc in enumerate(discs):
        row, column = divmod(index, columns)
        if is_named:
            row = rows - 1 - row
        place = np.s_[:, row * tile : (row + 1) * tile, column * tile : (column + 1) * tile]
        field_and_excess[place] = _sample_field(disc, tile_offsets * disc.radius)
        outlines.append(disc.outline / (span * disc.radius) + (column, row))
        if is_named and len(discs) <= _MOST_NAMES:
            name = text(cube.reference_name.values[index], labels, 18)
            axes.text(column, row + 0.42, name, ha="center", fontsize=min(6, 46 / columns))
    x = np.linspace(-0.5, columns - 0.5, columns * tile)
    y = np.linspace(-0.5, rows - 0.5, rows * tile)
    field, excess = field_and_excess
    _paint(axes, x, y, field, excess, outlines, clips)
    directions = "a* to the right and b* up" if discs[0].plane is AB_PLANE else "chroma to the right and L* up"
    scale = f"each disc is scaled to its own radius, with {directions}"
    if is_named:
        axes.set(xlabel=scale, xticks=[], yticks=[], frame_on=False)
    else:
        axes.set_xticks(*_ticks(cube.hue.values))
        axes.set_yticks(*_ticks(cube.chroma.values))
        axes.set(xlabel=f"hue (°); {scale}", ylabel="chroma", frame_on=False)


def _row_of(cube: Cube, encoder: str | None) -> xr.Dataset:
    """Select one encoder, by default the best model, without the hues and chromas at which it has no score."""
    ranking = Ranking.of(cube).by_run
    models = [str(label) for label in ranking.models.encoder.values]
    if encoder is None:
        encoder = models[0]
    if encoder not in ranking.cube.indexes["encoder"]:
        raise ProbeError(f"The cube has no encoder {encoder!r}.{did_you_mean(encoder, models)}")
    row = ranking.cube.sel(encoder=[encoder])
    if not isinstance(cube, Ranking) and "encoder" in cube.lab.dims and encoder in cube.indexes["encoder"]:
        # In a concatenation of cubes, each row may have samples of its own.
        place = list(cube.encoder.values).index(encoder)
        row = Ranking(cube.isel(encoder=[place])).by_run.cube
    has_score = row.iou.notnull()
    return row.isel(hue=has_score.any(("encoder", "chroma")), chroma=has_score.any(("encoder", "hue")))


def _title(name: str, lightness: float | None, shown: xr.Dataset, all_cells: int) -> str:
    where = "each reference's L*" if lightness is None else f"L* = {lightness:g}"
    title = f"{name} at {where}"
    if interpolated := 1 - float(shown.measured.mean()):
        title += f"; {interpolated:.0%} of samples interpolated"
    if shown.chance.size < all_cells:
        title += f"; {shown.chance.size} of {all_cells:,} cells"
    return title


def _legend_keys(protocol: Protocol) -> list[Artist]:
    keys: list[Artist] = [
        Line2D([], [], color="black", linestyle=_DASHED, linewidth=0.8, label=f"{protocol.formula.upper()} region"),
        Line2D([], [], color=_MODEL_COLOR, label="encoder's region"),
        Line2D([], [], color=_GAMUT_COLOR, linewidth=0.9, label="sRGB gamut boundary"),
    ]
    if protocol.gamut == "clip":
        keys.append(Patch(facecolor="#7c7b78", edgecolor="white", hatch="/////", label="clipped"))
    return keys


@styled
def plot_fields(cube: Cube, encoder: str | None = None, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw one encoder's similarity fields, in the a*b* plane and cell by cell. A ball shows as two sections.

    `encoder` is a label in the cube. The default is the best-ranked model.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> report.plot_fields(cube, "baseline:oklab").axes[0].get_title()
    'baseline:oklab at L* = 50'
    """
    row = _row_of(cube, encoder)
    shown = thinned(row, MOST_CELLS)
    protocol = protocol_of(row)
    clips = protocol.gamut == "clip"
    lightness = None if protocol.references else protocol.lightness
    sections = [_discs(shown)]
    if protocol.space == "lab":
        sections.append(_discs(shown, along_lightness=True))

    figure = new_figure(PAGE, 5.5 + 1.75 * len(sections), fig)
    plane, *grids = figure.subplots(1 + len(sections), 1, height_ratios=[3.1] + [1] * len(sections))
    image = _draw_plane(plane, sections[0], lightness, clips)
    name_references(plane, shown, labels)
    for grid, discs in zip(grids, sections, strict=True):
        _draw_grid(grid, discs, shown, clips, labels)
    bar = plane.inset_axes((1.03, 0.2, 0.025, 0.6))
    figure.colorbar(image, cax=bar, extend="max", label="length from the reference's embedding ÷ length at the cut")
    name = text(row.encoder.item(), labels)
    plane.set_title(_title(name, lightness, shown, row.chance.size))
    figure.legend(handles=_legend_keys(protocol), loc="outside lower center", ncols=4)
    return figure
