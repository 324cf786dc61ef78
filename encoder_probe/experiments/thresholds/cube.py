"""The threshold cube: its dimensions and variables. docs/reference/cubes.md describes each."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.difference import ALIKE, FORMULAS, near_groups
from encoder_probe.color.spaces import BASELINES, Floats, in_gamut, lab_to_srgb, srgb_to_lab, to_polar
from encoder_probe.experiments.thresholds import SCHEMA
from encoder_probe.experiments.thresholds.ellipses import fit_ellipses
from encoder_probe.experiments.thresholds.field import Palette, as_length, iou
from encoder_probe.scores.stats import as_units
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
    protocol, inside = stimuli.protocol, stimuli.inside
    shown_difference = FORMULAS[protocol.formula](
        srgb_to_lab(stimuli.reference_srgb)[:, None], srgb_to_lab(stimuli.srgb)
    )
    clipped = ~in_gamut(lab_to_srgb(stimuli.lab)) & (protocol.gamut == "clip")
    by_cell = partial(_by_cell, protocol)
    return {
        "lab": by_cell(stimuli.lab),
        "srgb": by_cell(stimuli.srgb),
        "reference_lab": by_cell(stimuli.reference_lab),
        "reference_srgb": by_cell(stimuli.reference_srgb),
        "inside": by_cell(inside),
        "delta_e": by_cell(stimuli.delta_e),
        "chance": by_cell(iou(np.zeros(inside.shape), inside)),
        "ceiling": by_cell(iou(shown_difference, inside)),
        "reference_in_gamut": by_cell(in_gamut(lab_to_srgb(stimuli.reference_lab))),
        "clipped_fraction": by_cell(clipped.mean(axis=1)),
    } | ({"picture": by_cell(stimuli.for_scene()[0][:, 3].astype(int))} if protocol.pictures > 1 else {})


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
    return grid.assign(
        {
            name: each.expand_dims(chroma=[0.0], axis=each.dims.index("hue"))
            for name, each in grid.items()
            if "hue" in each.dims
        }
    )


def thinned(grid: xr.Dataset, cells: int = MAX_CELLS, chromas: int = MAX_CELLS) -> xr.Dataset:
    """Keep evenly spaced chromas and hues, where the grid has more than a figure can show."""
    rows, columns = grid.sizes["chroma"], grid.sizes["hue"]
    rows = min(rows, chromas, max(cells // columns, int(np.sqrt(cells))))
    counts = {"chroma": rows, "hue": min(columns, cells // rows)}
    return grid.isel({dim: np.linspace(0, grid.sizes[dim] - 1, count).astype(int) for dim, count in counts.items()})


def unit_name(cube: xr.Dataset) -> str:
    """Name what is resampled and tested: the chromas of one hue are alike, so they count as one."""
    return "reference" if {"reference", "reference_name"} & set(cube.coords) else "hue"


@lru_cache(maxsize=4)
def _alike(references: tuple[tuple[float, ...], ...]) -> NDArray[np.intp]:
    return near_groups(np.array(references), ALIKE)


def by_unit(cube: xr.Dataset, name: str = "iou") -> NDArray[np.float64]:
    """Give a score with the units as the last axis: the hues, or the references, of which near ones count as one."""
    scores = cube[name].mean("chroma", skipna=False).values if "chroma" in cube[name].dims else cube[name].values
    lab_of = {label: tuple(lab) for label, *lab in cube.attrs.get("protocol", {}).get("references") or ()}
    labels = cube.coords.get("reference", cube.coords.get("reference_name"))
    if labels is None or not lab_of.keys() >= set(labels.values):
        return scores
    units = _alike(tuple(lab_of[label] for label in labels.values))
    return scores if units.max() + 1 == len(units) else as_units(scores, units)


def solver_error(cube: xr.Dataset) -> Floats:
    """Give the estimated error of each mean IoU. It is 0 for the exact solver, and where none was stored."""
    scores = cube.iou.count(set(cube.iou.dims) - {"encoder", "variant"})
    error = cube.get("solver_error", xr.DataArray(0.0)).fillna(0)
    return error.broadcast_like(scores).values.astype(float)


def with_means(cube: xr.Dataset) -> xr.Dataset:
    cell = cell_dims(cube)
    shown = cube.reference_in_gamut
    in_gamut = cube.iou.where(shown, 0).sum(cell, skipna=False) / shown.sum(cell)
    return cube.assign(miou=cube.iou.mean(cell, skipna=False), miou_in_gamut=in_gamut)


def restored(cube: xr.Dataset, schema: Schema = SCHEMA) -> xr.Dataset:
    """Restore a user's selection or concatenation, with its means taken over the cells that it has now."""
    cube = schema.restore(cube)
    if "reference_lab" in cube and "hue" in cube.dims:  # `drop=True` drops their labels too
        _, chroma, hue = np.moveaxis(to_polar(cube.reference_lab.values).round(3), -1, 0)
        found = {"chroma": chroma[:, 0], "hue": hue[-1]}
        cube = cube.assign_coords({dim: values for dim, values in found.items() if cube[dim].isnull().any()})
    return with_means(cube)


def threshold_cube(stimuli: Stimuli, results: Mapping[str, Result]) -> xr.Dataset:
    """Build it from finished results. IoU and ellipses are computed here, from the very distances stored."""
    protocol = stimuli.protocol
    inside = stimuli.inside
    palette = Palette.of(stimuli)
    distance, measured = (
        [each.arrays[name].reshape(inside.shape) for each in results.values()] for name in ("distance", "measured")
    )

    def stack(arrays: list[NDArray[Any]]) -> NDArray[Any]:
        return np.stack(arrays).reshape(len(arrays), *protocol.shape, *arrays[0].shape[1:])

    def lengths(cells: slice) -> Iterator[Floats]:
        yield stimuli.delta_e[cells] / protocol.threshold
        for own, result in zip(distance, results.values(), strict=True):
            yield as_length(own[cells], result.provenance.metric)

    offsets = (stimuli.lab - stimuli.reference_lab[:, None])[..., -len(protocol.space) :]
    region, *ellipses = fit_ellipses(offsets, lengths)
    variables = {
        "iou": stack([iou(each, inside) for each in distance]),
        "forward_passes": stack(list(map(palette.forward_passes, measured))),
        "distance": stack(distance),
        "measured": stack(measured),
        **{
            name: stack([np.resize(each.arrays.get(name, unchecked), len(inside)) for each in results.values()])
            for name, unchecked in (("centred", False), ("chord_error", np.nan))
        },
        **stimulus_variables(stimuli),
        **{f"ellipse_{name}": stack([each[name] for each in ellipses]) for name in region},
        **{f"human_{name}": _by_cell(protocol, values) for name, values in region.items()},  # a released name
    }
    return with_means(SCHEMA.cube(variables | cell_coordinates(protocol), facts_of(results), protocol.to_json()))


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    return threshold_cube(build_stimuli(Protocol.parse(store.settings())), results)


def stimulus_arrays(shared: Mapping[str, Any]) -> list[NDArray[Any]]:
    stimuli = build_stimuli(Protocol.parse(shared))
    return [stimuli.reference_srgb, stimuli.srgb, stimuli.inside, *hashed_layers(stimuli.protocol)]


def reference_colors(shared: Mapping[str, Any]) -> NDArray[Any]:
    """Give a study's references as its scene takes them."""
    return build_stimuli(Protocol.parse(shared)).for_scene()[0]


def protocol_of(cube: xr.Dataset) -> Protocol:
    return Protocol.parse(cube.attrs["protocol"])


def color_space_iou(cube: xr.Dataset, spaces: Sequence[str] = COLOR_SPACES) -> xr.DataArray:
    """Compute what the colour-space baselines score on the cube's stimuli, whether or not they were in the sweep."""
    scores = []
    for name in spaces:
        samples, references = BASELINES[name](cube.srgb.values), BASELINES[name](cube.reference_srgb.values)
        distance = np.linalg.norm(samples - references[..., None, :], axis=-1).astype(np.float32)
        scores.append(iou(distance, cube.inside.values))
    labels = column([f"baseline:{name}" for name in spaces])
    return xr.DataArray(np.stack(scores), {"encoder": labels, **{name: cube[name].values for name in cell_dims(cube)}})
