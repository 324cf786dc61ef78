"""The threshold cube: its dimensions and variables. docs/cube.md describes each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.baselines import BASELINES
from encoder_probe.color.difference import FORMULAS
from encoder_probe.color.spaces import in_gamut, lab_to_srgb, srgb_to_lab
from encoder_probe.store.cubes import column
from encoder_probe.store.study import FORMAT_VERSION
from encoder_probe.thresholds.field import Field, Palette
from encoder_probe.thresholds.protocol import Protocol
from encoder_probe.thresholds.result import Result
from encoder_probe.thresholds.scoring import iou
from encoder_probe.thresholds.stimuli import Stimuli

CELL = ("chroma", "hue")
SAMPLE = (*CELL, "sample")
COLOR_SPACES = ("srgb", "cielab", "oklab", "cam16ucs")


def _stimulus_variables(stimuli: Stimuli) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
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


def build_cube(stimuli: Stimuli, results: Mapping[str, Result]) -> xr.Dataset:
    """From at least one finished result. IoU is computed here, from the very distances that are stored."""
    protocol, inside, palette = stimuli.protocol, stimuli.inside, Palette.of(stimuli)
    fields = [result.field for result in results.values()]
    grid = (len(fields), len(protocol.chromas), len(protocol.hues))

    def stack(dims: tuple[str, ...], arrays: list[NDArray[Any]]) -> tuple[tuple[str, ...], NDArray[Any]]:
        return ("encoder", *dims), np.stack(arrays).reshape(grid + arrays[0].shape[1:])

    provenance = [result.provenance for result in results.values()]
    cube = xr.Dataset(
        {
            "iou": stack(CELL, [iou(field.distance, inside) for field in fields]),
            "forward_passes": stack(CELL, [palette.forward_passes(field.measured) for field in fields]),
            "distance": stack(SAMPLE, [field.distance for field in fields]),
            "measured": stack(SAMPLE, [field.measured for field in fields]),
            **_stimulus_variables(stimuli),
        },
        coords={
            "encoder": column(list(results)),
            "chroma": list(protocol.chromas),
            "hue": list(protocol.hues),
            **{key: ("encoder", column([row[key] for row in provenance])) for key in provenance[0]},
        },
        attrs={"format_version": FORMAT_VERSION, "protocol": protocol.to_json()},
    )
    cube["miou"] = cube.iou.mean(CELL, skipna=False)
    cube["miou_in_gamut"] = cube.iou.where(cube.reference_in_gamut).mean(CELL)
    return cube


def protocol_of(cube: xr.Dataset) -> Protocol:
    return Protocol.from_mapping(cube.attrs["protocol"])


def result_from_cube(cube: xr.Dataset, label: str) -> Result:
    row = cube.sel(encoder=label)
    names = [str(name) for name in cube.coords if cube[name].dims == ("encoder",) and name != "encoder"]
    distance, measured = (row[name].values.reshape(-1, cube.sizes["sample"]) for name in ("distance", "measured"))
    return Result(Field(distance, measured), {name: row[name].item() for name in names}, stamps={})


def color_space_iou(cube: xr.Dataset) -> xr.DataArray:
    """What the colour-space baselines score on the cube's stimuli, whether or not they were in the sweep."""
    scores = []
    for name in COLOR_SPACES:
        samples, references = BASELINES[name](cube.srgb.values), BASELINES[name](cube.reference_srgb.values)
        distance = np.linalg.norm(samples - references[:, :, None], axis=-1).astype(np.float32)
        scores.append(iou(distance, cube.inside.values))
    labels = column([f"baseline:{name}" for name in COLOR_SPACES])
    return xr.DataArray(np.stack(scores), {"encoder": labels, "chroma": cube.chroma, "hue": cube.hue})
