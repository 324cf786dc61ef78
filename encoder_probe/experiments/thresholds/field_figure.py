"""An encoder's similarity fields around the references, in the a*b* plane and, for a ball, along L*."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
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
from encoder_probe.experiments.thresholds.score_figures import name_references
from encoder_probe.experiments.thresholds.statistics import Cube, Ranking
from encoder_probe.plotting import PAGE, Labels, new_figure, styled, text
from encoder_probe.stimuli.cells import AB_PLANE, region_boundary, region_outline, sampling_radius

FIELD_RANGE = 3.0  # the colour scale ends at this multiple of the cut
_MODEL, _GAMUT = "#D55E00", "#000000"
_TILE = 64  # pixels a side
_NAMED_COLUMNS = 10
_MOST_NAMES = 200
MOST_CELLS = 300
_MOST_SAMPLES = 1500  # of a cell, for the triangulation


@dataclass(frozen=True)
class _Disc:
    """A cell's disc, or a section through its ball."""

    reference: Floats  # CIELAB
    plane: Floats  # 2 × 3, the CIELAB directions of x and y
    radius: float
    offsets: Floats  # sample × 2 in a*b*, or sample × 3 in CIELAB
    values: Floats  # sample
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
    np.sqrt(length, out=length, where=(cube.metric.values == "cosine")[:, None, None, None])
    places = cube.inside.values.sum(axis=-1, keepdims=True)[None] - 1
    cut = np.take_along_axis(np.sort(length, axis=-1), places, axis=-1)
    return np.divide(length, cut, out=np.where(length > 0, np.float32(np.inf), length + 1), where=cut > 0)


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
    offsets = (cube.lab.values.reshape(len(references), -1, 3) - references[:, None])[..., -len(protocol.space) :]
    values = relative_to_cut(cube).reshape(len(references), -1).clip(max=2 * FIELD_RANGE)
    some = slice(None, None, -(-cube.sizes["sample"] // _MOST_SAMPLES))
    discs = []
    for reference, offset, value in zip(references, offsets, values, strict=True):
        plane = AB_PLANE
        outline = region_outline(reference, protocol, every=5)
        if along_lightness:
            plane = _lightness_plane(reference)
            outline = region_boundary(reference, protocol.formula, protocol.threshold, 72, plane)
        discs.append(_Disc(reference, plane, sampling_radius(reference, protocol), offset[some], value[some], outline))
    return discs


def _sample_field(disc: _Disc, offsets: Floats) -> Floats:
    """Sample the field and the gamut excess at offsets (..., 2) in the disc's plane, NaN off the disc.

    The field is linear between samples, and the nearest one's beyond them.
    """
    on_disc = np.hypot(offsets[..., 0], offsets[..., 1]) <= disc.radius
    steps = offsets[on_disc] @ disc.plane
    places = steps[:, -disc.offsets.shape[1] :]
    values = disc.linear(places) if len(disc.values) >= 16 else np.full(len(places), np.nan)
    values[np.isnan(values)] = disc.values[KDTree(disc.offsets).query(places[np.isnan(values)])[1]]
    both = np.full((2, *on_disc.shape), np.nan)
    both[:, on_disc] = values, _gamut_excess(disc.reference + steps)
    return both


def _paint(
    axes: Axes, x: Floats, y: Floats, field: Floats, excess: Floats, outlines: list[Floats], clips: bool
) -> AxesImage:
    image = axes.imshow(
        field, origin="lower", extent=(x[0], x[-1], y[0], y[-1]), cmap="cividis_r", vmin=0, vmax=FIELD_RANGE
    )
    if (field < 0.99).any() and (field > 1).any():
        axes.contour(x, y, field, [1], colors=_MODEL, linewidths=0.7)
    if (excess > 0).any() and (excess < 0).any():
        axes.contour(x, y, excess, [0], colors=_GAMUT, linewidths=0.6)
    clipped = np.where(np.isnan(field), np.nan, excess)
    if clips and (clipped > 0).any():
        hatched = axes.contourf(x, y, clipped, [0, 1e9], colors="none", hatches=["/////"])
        hatched.set(edgecolor="#ffffff90", linewidth=0)
    closed = [np.vstack([outline, outline[:1]]) for outline in outlines]
    axes.add_collection(LineCollection(closed, colors="black", linewidths=0.55, linestyles=(0, (3, 1.5))))
    return image


def _draw_plane(axes: Axes, discs: list[_Disc], lightness: float | None, clips: bool) -> AxesImage:
    """Draw the plane to scale. A disc that would hide much of a more saturated one is left to the grid below.

    `lightness` is None where each disc has its own, and so its own gamut boundary.
    """
    shown: list[_Disc] = []
    for disc in sorted(discs, key=lambda each: -round(float(np.hypot(*each.centre)), 6)):
        if all(np.hypot(*(disc.centre - other.centre)) > 0.55 * (disc.radius + other.radius) for other in shown):
            shown.append(disc)
    reach = max(0 if lightness is None else 100, *(1.03 * (np.abs(disc.centre).max() + disc.radius) for disc in shown))
    axis = np.linspace(-reach, reach, 700)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1)
    both = np.full((2, *plane.shape[:2]), np.nan)
    nearest = np.full(plane.shape[:2], np.inf)
    for disc in shown:
        x, y = (slice(*np.searchsorted(axis, [at - disc.radius, at + disc.radius])) for at in disc.centre)
        offsets = plane[y, x] - disc.centre
        away = np.hypot(offsets[..., 0], offsets[..., 1]) / disc.radius
        mine: NDArray[np.bool_] = (away < nearest[y, x]) & (away <= 1)
        both[:, y, x][:, mine] = _sample_field(disc, offsets[mine])
        nearest[y, x][mine] = away[mine]
    axes.set(xlabel="a*", ylabel="b*")
    excess = both[1] if lightness is None else _gamut_excess(plane @ AB_PLANE + (lightness, 0, 0))
    return _paint(axes, axis, axis, both[0], excess, [disc.centre + disc.outline for disc in shown], clips)


def _grid_shape(cube: xr.Dataset) -> tuple[int, int]:
    if unit_name(cube) == "hue":
        return cube.sizes["chroma"], cube.sizes["hue"]
    columns = min(cube.chance.size, max(_NAMED_COLUMNS, int(np.sqrt(3 * cube.chance.size))))
    return -(-cube.chance.size // columns), columns


def _draw_grid(axes: Axes, discs: list[_Disc], cube: xr.Dataset, clips: bool, labels: Labels) -> None:
    """Draw every cell at the same size. Named references read like text, with room for a name above each."""
    (rows, columns) = _grid_shape(cube)
    named = unit_name(cube) == "reference"
    tile = max(8, min(_TILE, int(1000 / np.sqrt(len(discs)))))
    span = 2.6 if named else 2.1
    side = ((np.arange(tile) + 0.5) / tile - 0.5) * span
    unit = np.stack(np.meshgrid(side, side), axis=-1)
    both = np.full((2, rows * tile, columns * tile), np.nan)
    outlines = []
    for index, disc in enumerate(discs):
        row, column = divmod(index, columns)
        row = rows - 1 - row if named else row
        place = np.s_[:, row * tile : (row + 1) * tile, column * tile : (column + 1) * tile]
        both[place] = _sample_field(disc, unit * disc.radius)
        outlines.append(disc.outline / (span * disc.radius) + (column, row))
        if named and len(discs) <= _MOST_NAMES:
            name = text(cube.reference_name.values[index], labels, 18)
            axes.text(column, row + 0.42, name, ha="center", fontsize=min(6, 46 / columns))
    x, y = (np.linspace(-0.5, count - 0.5, count * tile) for count in (columns, rows))
    _paint(axes, x, y, both[0], both[1], outlines, clips)
    directions = "a* to the right and b* up" if discs[0].plane is AB_PLANE else "chroma to the right and L* up"
    scale = f"each disc is scaled to its own radius, with {directions}"
    if named:
        axes.set(xlabel=scale, xticks=[], yticks=[], frame_on=False)
        return
    for set_ticks, values in ((axes.set_xticks, cube.hue.values), (axes.set_yticks, cube.chroma.values)):
        ticks = np.arange(0, len(values), -(-len(values) // 24))
        set_ticks(ticks, [f"{value:g}" for value in values[ticks]])
    axes.set(xlabel=f"hue (°); {scale}", ylabel="chroma", frame_on=False)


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
    scores = Ranking.of(cube).by_run
    known = [str(label) for label in scores.models.encoder.values]
    encoder = known[0] if encoder is None else encoder
    if encoder not in scores.cube.indexes["encoder"]:
        raise ProbeError(f"The cube has no encoder {encoder!r}.{did_you_mean(encoder, known)}")
    row = scores.cube.sel(encoder=[encoder])
    if not isinstance(cube, Ranking) and "encoder" in cube.lab.dims and encoder in cube.indexes["encoder"]:
        # After a concat, it may have samples of its own.
        row = Ranking(cube.isel(encoder=[list(cube.encoder.values).index(encoder)])).by_run.cube
    row = row.isel(hue=row.iou.notnull().any(("encoder", "chroma")), chroma=row.iou.notnull().any(("encoder", "hue")))
    own = thinned(row, MOST_CELLS)
    protocol = protocol_of(row)
    discs = _discs(own)
    clips = protocol.gamut == "clip"
    sections = [discs, _discs(own, along_lightness=True)] if protocol.space == "lab" else [discs]
    lightness = None if protocol.references else protocol.lightness

    figure = new_figure(PAGE, 5.5 + 1.75 * len(sections), fig)
    plane, *grids = figure.subplots(1 + len(sections), 1, height_ratios=(3.1, *[1] * len(sections)))
    image = _draw_plane(plane, discs, lightness, clips)
    name_references(plane, own, labels)
    for grid, each in zip(grids, sections, strict=True):
        _draw_grid(grid, each, own, clips, labels)
    bar = plane.inset_axes((1.03, 0.2, 0.025, 0.6))
    figure.colorbar(image, cax=bar, extend="max", label="length from the reference's embedding ÷ length at the cut")
    interpolated = 1 - float(own.measured.mean())
    note = f"; {interpolated:.0%} of samples interpolated" if interpolated else ""
    if own.chance.size < row.chance.size:
        note += f"; {own.chance.size} of {row.chance.size:,} cells"
    where = "each reference's L*" if lightness is None else f"L* = {lightness:g}"
    plane.set_title(f"{text(encoder, labels)} at {where}{note}")
    keys = [
        Line2D(
            [], [], color="black", linestyle=(0, (3, 1.5)), linewidth=0.8, label=f"{protocol.formula.upper()} region"
        ),
        Line2D([], [], color=_MODEL, label="encoder's region"),
        Line2D([], [], color=_GAMUT, linewidth=0.9, label="sRGB gamut boundary"),
        *([Patch(facecolor="#7c7b78", edgecolor="white", hatch="/////", label="clipped")] if clips else []),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=4)
    return figure
