"""The threshold cube: its dimensions and variables. docs/storage.md describes each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.baselines import BASELINES
from encoder_probe.color.difference import FORMULAS
from encoder_probe.color.spaces import in_gamut, lab_to_srgb, srgb_to_lab
from encoder_probe.experiments.thresholds.ellipses import EllipseFitter
from encoder_probe.experiments.thresholds.field import Palette
from encoder_probe.experiments.thresholds.scoring import iou
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import column, encoder_cube
from encoder_probe.store.result import Result
from encoder_probe.store.study import Study

CELL = ("chroma", "hue")
SAMPLE = (*CELL, "sample")
COLOR_SPACES = ("srgb", "cielab", "oklab", "cam16ucs")


def stimulus_variables(stimuli: Stimuli) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
    protocol, inside = stimuli.protocol, stimuli.inside
    shown_difference = FORMULAS[protocol.formula](
        srgb_to_lab(stimuli.reference_srgb)[:, None], srgb_to_lab(stimuli.srgb)
    )
    clipped = ~in_gamut(lab_to_srgb(stimuli.lab)) & (protocol.gamut == "clip")
    by_cell: dict[str, tuple[tuple[str, ...], NDArray[Any]]] = {
        "lab": ((*SAMPLE, "channel"), stimuli.lab),
        "srgb": ((*SAMPLE, "channel"), stimuli.srgb),
        "reference_lab": ((*CELL, "channel"), stimuli.reference_lab),
        "reference_srgb": ((*CELL, "channel"), stimuli.reference_srgb),
        "inside": (SAMPLE, inside),
        "delta_e": (SAMPLE, stimuli.delta_e),
        "chance": (CELL, iou(np.zeros(inside.shape), inside)),
        "ceiling": (CELL, iou(shown_difference, inside)),
        "reference_in_gamut": (CELL, in_gamut(lab_to_srgb(stimuli.reference_lab))),
        "clipped_fraction": (CELL, clipped.mean(axis=1)),
    }
    grid = (len(protocol.chromas), len(protocol.hues))
    return {name: (dims, array.reshape(grid + array.shape[1:]).copy()) for name, (dims, array) in by_cell.items()}


def cell_coordinates(stimuli: Stimuli) -> dict[str, list[float]]:
    return {"chroma": list(stimuli.protocol.chromas), "hue": list(stimuli.protocol.hues)}


def with_means(cube: xr.Dataset) -> xr.Dataset:
    in_gamut = cube.iou.where(cube.reference_in_gamut, 0).sum(CELL, skipna=False) / cube.reference_in_gamut.sum()
    return cube.assign(miou=cube.iou.mean(CELL, skipna=False), miou_in_gamut=in_gamut)


def _length(distance: NDArray[np.floating], metric: str) -> NDArray[np.float64]:
    """The chord for a cosine distance, which grows in proportion to a small step."""
    return np.sqrt(2 * distance.astype(float)) if metric == "cosine" else distance.astype(float)


def threshold_cube(stimuli: Stimuli, results: Mapping[str, Result]) -> xr.Dataset:
    """From at least one finished result. IoU and ellipses are computed here, from the very distances stored."""
    protocol, inside, palette = stimuli.protocol, stimuli.inside, Palette.of(stimuli)
    grid = (len(protocol.chromas), len(protocol.hues))
    distance, measured = (
        [each.arrays[name].reshape(inside.shape) for each in results.values()] for name in ("distance", "measured")
    )

    def stack(dims: tuple[str, ...], arrays: list[NDArray[Any]]) -> tuple[tuple[str, ...], NDArray[Any]]:
        return ("encoder", *dims), np.stack(arrays).reshape(len(arrays), *grid, *arrays[0].shape[1:])

    fitter = EllipseFitter((stimuli.lab - stimuli.reference_lab[:, None])[..., 1:])
    human = fitter.fit(stimuli.delta_e / protocol.threshold)
    ellipses = [fitter.fit(_length(d, r.provenance["metric"])) for d, r in zip(distance, results.values(), strict=True)]
    variables = {
        "iou": stack(CELL, [iou(each, inside) for each in distance]),
        "forward_passes": stack(CELL, list(map(palette.forward_passes, measured))),
        "distance": stack(SAMPLE, distance),
        "measured": stack(SAMPLE, measured),
        **{
            name: stack(CELL, [np.resize(each.arrays.get(name, unchecked), len(inside)) for each in results.values()])
            for name, unchecked in (("centred", False), ("chord_error", np.nan))
        },
        **stimulus_variables(stimuli),
        **{f"ellipse_{name}": stack(CELL, [each[name] for each in ellipses]) for name in human},
        **{f"human_{name}": (CELL, values.reshape(grid)) for name, values in human.items()},
    }
    return with_means(encoder_cube(variables, cell_coordinates(stimuli), results, protocol.to_json()))


def build_cube(study: Study, results: Mapping[str, Result]) -> xr.Dataset:
    return threshold_cube(build_stimuli(Protocol.parse(study.settings())), results)


def stimulus_arrays(shared: Mapping[str, Any]) -> list[NDArray[Any]]:
    stimuli = build_stimuli(Protocol.parse(shared))
    return [stimuli.reference_srgb, stimuli.srgb, stimuli.inside]


def protocol_of(cube: xr.Dataset) -> Protocol:
    return Protocol.parse(cube.attrs["protocol"])


def color_space_iou(cube: xr.Dataset) -> xr.DataArray:
    """What the colour-space baselines score on the cube's stimuli, whether or not they were in the sweep."""
    scores = []
    for name in COLOR_SPACES:
        samples, references = BASELINES[name](cube.srgb.values), BASELINES[name](cube.reference_srgb.values)
        distance = np.linalg.norm(samples - references[:, :, None], axis=-1).astype(np.float32)
        scores.append(iou(distance, cube.inside.values))
    labels = column([f"baseline:{name}" for name in COLOR_SPACES])
    return xr.DataArray(np.stack(scores), {"encoder": labels, "chroma": cube.chroma, "hue": cube.hue})
