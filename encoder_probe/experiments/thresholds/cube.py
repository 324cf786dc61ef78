"""The threshold cube: its dimensions and variables. docs/reference/cubes.md describes each."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.difference import ALIKE, FORMULAS, near_groups
from encoder_probe.color.spaces import BASELINES, Floats, in_gamut, lab_to_srgb, srgb_to_lab, to_polar
from encoder_probe.experiments.thresholds import SCHEMA
from encoder_probe.experiments.thresholds.ellipses import fit_ellipses
from encoder_probe.experiments.thresholds.field import Palette, as_length, iou
from encoder_probe.scores.stats import MIN_UNITS, as_units
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.stimuli.protocol import MAX_CELLS, Protocol
from encoder_probe.stimuli.scenes import hashed_layers
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import Schema, column
from encoder_probe.store.study import Store

COLOR_SPACES = ("srgb", "cielab", "oklab", "cam16ucs")


def _by_cell(protocol: Protocol, array: NDArray[Any]) -> NDArray[Any]:
    """Unfold an array whose first axis runs over all the cells."""
    return array.reshape(protocol.shape + array.shape[1:]).copy()


def stimulus_variables(stimuli: Stimuli) -> dict[str, NDArray[Any]]:
    """Give the cube's variables that depend on the stimuli alone."""
    protocol = stimuli.protocol
    inside = stimuli.inside
    formula = FORMULAS[protocol.formula]
    shown_difference = formula(srgb_to_lab(stimuli.reference_srgb)[:, None], srgb_to_lab(stimuli.srgb))
    clipped = ~in_gamut(lab_to_srgb(stimuli.lab)) & (protocol.gamut == "clip")
    variables: dict[str, NDArray[Any]] = {
        "lab": stimuli.lab,
        "srgb": stimuli.srgb,
        "reference_lab": stimuli.reference_lab,
        "reference_srgb": stimuli.reference_srgb,
        "inside": inside,
        "delta_e": stimuli.delta_e,
        "chance": iou(np.zeros(inside.shape), inside),
        "ceiling": iou(shown_difference, inside),
        "reference_in_gamut": in_gamut(lab_to_srgb(stimuli.reference_lab)),
        "clipped_fraction": clipped.mean(axis=1),
    }
    if protocol.pictures > 1:
        references, _ = stimuli.for_scene()
        variables["picture"] = references[:, 3].astype(int)
    return {name: _by_cell(protocol, values) for name, values in variables.items()}


def cell_coordinates(protocol: Protocol) -> dict[str, NDArray[Any]]:
    return {name: column(labels) for name, labels in protocol.axes.items()}


def cell_dims(cube: xr.Dataset) -> tuple[str, ...]:
    return ("reference",) if "reference" in cube.dims else ("chroma", "hue")


def as_grid(cube: xr.Dataset) -> xr.Dataset:
    """Lay named references out as one chroma, whose hues 0, 1, … have a `reference_name`."""
    if "reference" not in cube.dims:
        return cube
    names = cube.reference.values
    grid = cube.rename(reference="hue").assign_coords(hue=np.arange(len(names)), reference_name=("hue", names))
    with_chroma = {
        name: variable.expand_dims(chroma=[0.0], axis=variable.dims.index("hue"))
        for name, variable in grid.items()
        if "hue" in variable.dims
    }
    return grid.assign(with_chroma)


def _evenly_spaced(size: int, count: int) -> NDArray[np.intp]:
    return np.linspace(0, size - 1, count).astype(int)


def thinned(grid: xr.Dataset, cells: int = MAX_CELLS, chromas: int = MAX_CELLS) -> xr.Dataset:
    """Keep evenly spaced chromas and hues, where the grid has more than a figure can show."""
    all_chromas = grid.sizes["chroma"]
    all_hues = grid.sizes["hue"]
    room_for_chromas = max(cells // all_hues, int(np.sqrt(cells)))
    chroma_count = min(all_chromas, chromas, room_for_chromas)
    hue_count = min(all_hues, cells // chroma_count)
    return grid.isel(chroma=_evenly_spaced(all_chromas, chroma_count), hue=_evenly_spaced(all_hues, hue_count))


def unit_name(cube: xr.Dataset) -> str:
    """Name the unit of intervals and tests. The chromas of one hue are alike, so they count as one."""
    return "reference" if {"reference", "reference_name"} & set(cube.coords) else "hue"


@lru_cache(maxsize=4)
def _near_reference_groups(references: tuple[tuple[float, ...], ...]) -> NDArray[np.intp]:
    return near_groups(np.array(references), ALIKE)


def by_unit(cube: xr.Dataset, name: str = "iou") -> NDArray[np.float64]:
    """Give a score with the units as the last axis: the hues, or the references, of which near ones count as one."""
    scores = cube[name]
    if "chroma" in scores.dims:
        scores = scores.mean("chroma", skipna=False)
    references = cube.attrs.get("protocol", {}).get("references") or ()
    lab_of = {label: tuple(lab) for label, *lab in references}
    labels = cube.coords.get("reference", cube.coords.get("reference_name"))
    if labels is None or not set(labels.values) <= lab_of.keys():
        return scores.values
    groups = _near_reference_groups(tuple(lab_of[label] for label in labels.values))
    if groups.max() + 1 == len(groups):  # no two are near each other
        return scores.values
    return as_units(scores.values, groups)


def has_enough_units(cube: xr.Dataset) -> bool:
    """Tell whether its scores get intervals and tests."""
    return by_unit(cube).shape[-1] >= MIN_UNITS


def solver_error(cube: xr.Dataset) -> Floats:
    """Give the estimated error of each mean IoU. It is 0 for the exact solver, and where none was stored."""
    one_per_mean = cube.iou.count(set(cube.iou.dims) - {"encoder", "variant"})
    error = cube.get("solver_error", xr.DataArray(0.0)).fillna(0)
    return error.broadcast_like(one_per_mean).values.astype(float)


def with_means(cube: xr.Dataset) -> xr.Dataset:
    dims = cell_dims(cube)
    is_in_gamut = cube.reference_in_gamut
    miou_in_gamut = cube.iou.where(is_in_gamut, 0).sum(dims, skipna=False) / is_in_gamut.sum(dims)
    return cube.assign(miou=cube.iou.mean(dims, skipna=False), miou_in_gamut=miou_in_gamut)


def restored(cube: xr.Dataset, schema: Schema = SCHEMA) -> xr.Dataset:
    """Restore a user's selection or concatenation, with its means taken over the cells that it has now."""
    cube = schema.restore(cube)
    if "reference_lab" in cube and "hue" in cube.dims:  # selecting with `drop=True` loses a chroma's or a hue's label
        _, chroma, hue = np.moveaxis(to_polar(cube.reference_lab.values).round(3), -1, 0)
        labels = {"chroma": chroma[:, 0], "hue": hue[-1]}
        cube = cube.assign_coords({dim: values for dim, values in labels.items() if cube[dim].isnull().any()})
    return with_means(cube)


def _by_row_and_cell(protocol: Protocol, by_row: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack the rows' arrays, and unfold the first axis of each, which runs over all the cells."""
    return np.stack(by_row).reshape(len(by_row), *protocol.shape, *by_row[0].shape[1:])


def _ellipse_variables(
    stimuli: Stimuli, distances: Sequence[NDArray[Any]], metrics: Sequence[str]
) -> dict[str, NDArray[Any]]:
    """Fit the formula's ellipses, and those of each row's cell × sample distances."""
    protocol = stimuli.protocol

    def lengths(cells: slice) -> Iterator[Floats]:
        yield stimuli.delta_e[cells] / protocol.threshold
        for distance, metric in zip(distances, metrics, strict=True):
            yield as_length(distance[cells], metric)

    offsets = (stimuli.lab - stimuli.reference_lab[:, None])[..., -len(protocol.space) :]  # in a*b*, or in CIELAB
    of_formula, *of_rows = fit_ellipses(offsets, lengths)
    variables = {}
    for name in of_formula:
        variables[f"ellipse_{name}"] = _by_row_and_cell(protocol, [ellipses[name] for ellipses in of_rows])
    for name, values in of_formula.items():
        variables[f"human_{name}"] = _by_cell(protocol, values)  # a released name
    return variables


def threshold_cube(stimuli: Stimuli, results: Mapping[str, Result]) -> xr.Dataset:
    """Build the cube from finished results. IoU and ellipses are computed here, from the very distances stored."""
    protocol = stimuli.protocol
    inside = stimuli.inside
    palette = Palette.of(stimuli)
    rows = [result.arrays for result in results.values()]
    distances = [row["distance"].reshape(inside.shape) for row in rows]
    measured = [row["measured"].reshape(inside.shape) for row in rows]
    by_row: dict[str, list[NDArray[Any]]] = {
        "iou": [iou(distance, inside) for distance in distances],
        "forward_passes": [palette.forward_passes(is_measured) for is_measured in measured],
        "distance": distances,
        "measured": measured,
        # A row that was never tried in centred half precision lacks these two.
        "centred": [np.resize(row.get("centred", False), len(inside)) for row in rows],
        "chord_error": [np.resize(row.get("chord_error", np.nan), len(inside)) for row in rows],
    }
    variables = {name: _by_row_and_cell(protocol, arrays) for name, arrays in by_row.items()}
    variables |= stimulus_variables(stimuli)
    variables |= _ellipse_variables(stimuli, distances, [result.provenance.metric for result in results.values()])
    variables |= cell_coordinates(protocol)
    return with_means(SCHEMA.cube(variables, facts_of(results), protocol.to_json()))


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    protocol = Protocol.parse(store.settings())
    return threshold_cube(build_stimuli(protocol), results)


def stimulus_arrays(shared: Mapping[str, Any]) -> list[NDArray[Any]]:
    stimuli = build_stimuli(Protocol.parse(shared))
    return [stimuli.reference_srgb, stimuli.srgb, stimuli.inside, *hashed_layers(stimuli.protocol)]


def reference_colors(shared: Mapping[str, Any]) -> NDArray[Any]:
    """Give a study's references as its scene takes them."""
    references, _ = build_stimuli(Protocol.parse(shared)).for_scene()
    return references


def protocol_of(cube: xr.Dataset) -> Protocol:
    return Protocol.parse(cube.attrs["protocol"])


def color_space_iou(cube: xr.Dataset, spaces: Sequence[str] = COLOR_SPACES) -> xr.DataArray:
    """Compute what the colour-space baselines score on the cube's stimuli, whether or not they were in the sweep."""
    scores = []
    for name in spaces:
        samples = BASELINES[name](cube.srgb.values)
        references = BASELINES[name](cube.reference_srgb.values)
        distance = np.linalg.norm(samples - references[..., None, :], axis=-1).astype(np.float32)
        scores.append(iou(distance, cube.inside.values))
    labels = column([f"baseline:{name}" for name in spaces])
    cells = {dim: cube[dim].values for dim in cell_dims(cube)}
    return xr.DataArray(np.stack(scores), {"encoder": labels, **cells})
