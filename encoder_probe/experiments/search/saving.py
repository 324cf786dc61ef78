"""Saves the colour head that a search study chose."""

import math
from pathlib import Path

import numpy as np
import xarray as xr

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.search import SCHEMA, SOURCES
from encoder_probe.experiments.search.scoring import matches_of

_ENCODER_FACTS = ("encoder", "input_size", "readout", "fingerprint", "weights_sha256")


def _best_source(row: xr.Dataset, weight: float) -> str:
    """Choose among the sources that the selection has, at the measured weight that is nearest to this one."""
    precision = row.precision_at_k.sel(match=matches_of(row)[0]).sel(weight=weight, method="nearest")
    return str(row.source.values[precision.values.argmax()])


def save_color_head(cube: xr.Dataset, path: str | Path, weight: float | None = None) -> None:
    """Save one encoder's colour head as a safetensors file, for `embed(color_head=path)`.

    Parameters
    ----------
    cube
        A cube of stage=search with one encoder. `cube.sel(source=…)` forces the source.
    weight
        In place of the weight that the study chose. The source is then the better one at that weight.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> from safetensors.numpy import load_file
    >>> cube = xarray.open_zarr("outputs/study/search.zarr")
    >>> report.save_color_head(cube.sel(source="pixels"), "head.safetensors", weight=1)
    >>> load_file("head.safetensors")["anchors"].shape
    (343, 3)
    """
    from encoder_probe.embedding.color_head import ColorHead, histogram_tensors

    cube = SCHEMA.restore(cube)
    models = cube.isel(encoder=cube.paradigm.values != "baseline")
    if models.encoder.size != 1:
        raise ProbeError("A head is for one encoder, and not for a baseline. Select it: cube.sel(encoder=…).")
    if weight is not None and (isinstance(weight, bool | str) or not 0 <= weight < math.inf):
        raise ProbeError(f"weight must be a number from 0 up, not {weight!r}.")
    row = models.isel(encoder=0)
    if not set(row.source.values) <= set(SOURCES):
        raise ProbeError("This cube has lost the names of its sources. Select without drop=True.")
    if weight is None:
        weight = row.weight.item() if row.weight.size == 1 else row.chosen_weight.item()
    source = _best_source(row, weight)
    if source == "readout":
        tensors = {"weight": row.readout_weights.dropna("feature").values, "bias": row.readout_bias.values}
    else:
        tensors = histogram_tensors()
    tensors["scale"] = np.array([math.sqrt(weight) * row.part_scale.sel(source=source).item()])
    metadata = {name: str(row[name].item()) for name in _ENCODER_FACTS}
    metadata |= {"source": source, "weight": f"{weight:g}"}
    ColorHead(tensors, metadata).save(Path(path).expanduser())
