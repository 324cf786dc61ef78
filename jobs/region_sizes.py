"""Recovers from published IoUs how many samples lay in each cell's region, and compares protocols with that.

The IoU of two sets of n samples that share k is k / (2n − k). Ten models' scores in one cell therefore reveal n.
"""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from encoder_probe.color.spaces import from_polar
from encoder_probe.stimuli.cells import region_outline, sampling_radius
from encoder_probe.stimuli.protocol import Protocol

# The scores were read from a figure, in which 0 reads as −0.0002.
_OFFSET = -2e-4
_READING_ERROR = 2.5e-4
_SMALLEST_TRUSTED = 20  # if a smaller n fits, the scores are mostly 0, and would fit almost any
STATED_SIZE = 250


def fitting_sizes(scores: ArrayLike, largest: int = STATED_SIZE) -> list[int]:
    """List each n for which every score is some k / (2n − k). A multiple of the true n fits too."""
    iou = np.asarray(scores, float) - _OFFSET
    sizes = np.arange(1, largest + 1)[:, None]
    shared = np.round(2 * sizes * iou / (1 + iou))
    nearest_iou = shared / (2 * sizes - shared)
    fits = (np.abs(nearest_iou - iou) <= _READING_ERROR).all(axis=1)
    return sizes[fits, 0].tolist()


def expected_size(protocol: Protocol, chroma: float, hue: float) -> float:
    """Return the expected number of uniform samples that fall inside the region."""
    reference = from_polar((protocol.lightness, chroma, hue))
    area_over_pi = np.square(region_outline(reference, protocol)).sum(axis=1).mean()
    return float(protocol.samples * area_over_pi / sampling_radius(reference, protocol) ** 2)


def recovered(published: xr.DataArray) -> pd.DataFrame:
    """From model × chroma × hue IoUs, list each cell's smallest fitting n, and the n that each formula predicts."""
    rows = []
    for (chroma, hue), scores in published.to_series().groupby(["chroma", "hue"]):
        sizes = fitting_sizes(scores)
        size = sizes[0] if sizes and sizes[0] >= _SMALLEST_TRUSTED else np.nan
        row = {"chroma": chroma, "hue": hue, "n": size, "fits stated": STATED_SIZE in sizes}
        for formula in ("cie94", "ciede2000"):
            row[formula] = expected_size(Protocol(formula=formula), chroma, hue)
        rows.append(row)
    return pd.DataFrame(rows)


def chi_squared(cells: pd.DataFrame, formula: str) -> float:
    """Compare the recovered sizes with binomial counts. A formula that fits gives about the number of cells."""
    expected = cells[formula]
    variance = expected * (1 - expected / Protocol().samples)
    return float((np.square(cells.n - expected) / variance).sum())


def summary(cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.dropna(subset="n")
    table = cells.groupby("chroma")[["n", "cie94", "ciede2000"]].mean().T.rename(columns="chroma {:g}".format)
    table[f"χ², {len(cells)} cells"] = [np.nan, chi_squared(cells, "cie94"), chi_squared(cells, "ciede2000")]
    return table.rename_axis("size of the region")
