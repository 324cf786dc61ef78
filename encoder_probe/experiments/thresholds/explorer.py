"""Packs the data of the report's field explorer, which explorer.js unpacks and draws."""

import base64
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.spaces import in_gamut, lab_to_srgb
from encoder_probe.experiments.thresholds.cube import has_enough_units, protocol_of, thinned
from encoder_probe.experiments.thresholds.field_figure import FIELD_RANGE, relative_to_cut
from encoder_probe.experiments.thresholds.statistics import models_first
from encoder_probe.stimuli.cells import region_outline, sampling_radius

_MOST_BYTES = 9_000_000
_MOST_CELLS = 1000

# explorer.js has the same constants. For each encoder, a sample takes one byte: its shade in 6 bits, and two flags.
_MAX_SHADE = 63
_PREDICTED = 64
_MEASURED = 128
# A sample also takes five bytes that all encoders share: its offset in a*b* as two int16, and its flags.
_SHARED_BYTES = 5
_OFFSET_SCALE = 30000  # the offset at the rim of a disc
_OUTSIDE_SRGB = 2  # the flag 1 is for a sample inside the formula's region


def _packed(array: Any, dtype: str) -> str:
    raw = np.ascontiguousarray(array, dtype=dtype).tobytes()
    return base64.b64encode(raw).decode()


def _rounded(array: Any) -> list[Any]:
    """Round for JSON, with None in place of NaN."""
    return np.ma.masked_invalid(np.round(array, 3)).tolist()


def _shown_samples(cube: xr.Dataset) -> NDArray[np.intp]:
    """Choose evenly spaced samples, as many as the page has room for."""
    samples = cube.sizes["sample"]
    bytes_per_sample = (cube.sizes["encoder"] + _SHARED_BYTES) * cube.chance.size
    count = int(np.clip(_MOST_BYTES // bytes_per_sample, 2, samples))
    return np.linspace(0, samples - 1, count).astype(int)


def _packed_field(row: xr.Dataset, shown: NDArray[np.intp]) -> str:
    relative = relative_to_cut(row)[..., shown]
    share_of_range = np.nan_to_num(relative / FIELD_RANGE, nan=1).clip(0, 1)
    shade = np.round(share_of_range * _MAX_SHADE)
    is_predicted = relative <= 1
    is_measured = row.measured.values[..., shown]
    return _packed(shade + _PREDICTED * is_predicted + _MEASURED * is_measured, "u1")


def _differs(encoders: pd.Index, pairs: pd.DataFrame) -> NDArray[np.bool_]:
    """Give encoder × encoder: whether the paired test tells the two apart."""
    differing = pairs[pairs.differs]
    differs = np.zeros((len(encoders), len(encoders)), dtype=bool)
    differs[encoders.get_indexer(differing["first"]), encoders.get_indexer(differing["second"])] = True
    return differs | differs.T


def explorer_data(grid: xr.Dataset, pairs: pd.DataFrame) -> dict[str, Any]:
    """Pack a ranked cube and its paired tests. A large cube loses cells and samples, evenly."""
    cube = thinned(grid, _MOST_CELLS)
    protocol = protocol_of(cube)
    encoders = cube.sizes["encoder"]
    cells = cube.chance.size
    shown = _shown_samples(cube)
    references = cube.reference_lab.values.reshape(cells, 3)
    outlines = np.stack([region_outline(reference, protocol, every=8) for reference in references])
    radius = np.array([sampling_radius(reference, protocol) for reference in references])
    lab = cube.lab.values[:, :, shown].reshape(cells, len(shown), 3)
    offsets = (lab - references[:, None])[..., 1:] / radius[:, None, None]
    is_inside = cube.inside.values[:, :, shown].reshape(cells, len(shown))
    is_outside_srgb = ~in_gamut(lab_to_srgb(lab))
    swatches = cube.reference_srgb.values.reshape(cells, 3).clip(0, 1)
    return {
        "encoders": cube.encoder.values.tolist(),
        "firstModels": models_first(cube).encoder.values[:2].tolist(),
        "chromas": cube.chroma.values.tolist(),
        "hues": cube.get("reference_name", cube.hue).values.tolist(),
        "samples": len(shown),
        "allSamples": cube.sizes["sample"],
        "fields": [_packed_field(cube.isel(encoder=[row]), shown) for row in range(encoders)],
        "offsets": _packed(np.round(offsets * _OFFSET_SCALE), "<i2"),
        "flags": _packed(is_inside + _OUTSIDE_SRGB * is_outside_srgb, "u1"),
        "outlines": _rounded(outlines / radius[:, None, None]),
        "radius": _rounded(radius),
        "iou": _rounded(cube.iou.values.reshape(encoders, cells)),
        "chance": _rounded(cube.chance.values.ravel()),
        "ceiling": _rounded(cube.ceiling.values.ravel()),
        "swatch": np.round(swatches * 255).astype(int).tolist(),
        "differs": _packed(_differs(cube.indexes["encoder"], pairs), "u1"),
        "tested": has_enough_units(cube),
    }
