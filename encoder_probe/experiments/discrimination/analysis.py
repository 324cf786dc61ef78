"""Tables of the thresholds. One that is not reached counts as larger than all the others, and is never left out."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.difference import ciede2000
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.discrimination import SCHEMA

_BY = ["encoder", "variation", "decision"]
_MOST_CONFUSED = 5


def _track_table(cube: xr.Dataset, prefix: str, dim: str) -> pd.DataFrame:
    """Tabulate the variables that have this prefix. Their dimension `dim` becomes the column `direction`."""
    columns = ("threshold", "threshold_low", "threshold_high", "best_accuracy", "max_level")
    names = {prefix + column: column for column in columns}
    dims = list(cube[f"{prefix}threshold"].dims)
    table = cube[list(names)].reset_coords(drop=True).to_dataframe(dims)
    return table.rename(columns=names).reset_index().rename(columns={dim: "direction"})


def thresholds(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each encoder, variation, decision, reference and direction."""
    in_plane = _track_table(cube, "", "direction")
    in_plane["direction"] = in_plane.direction.map("{:g}°".format)
    along_lightness = _track_table(cube, "lightness_", "sense")
    table = pd.concat([in_plane, along_lightness], ignore_index=True)
    if "chroma" in table:  # grey is measured once, so it is listed at the first hue only
        table = table[(table.chroma != 0) | (table.hue == table.hue.iloc[0])]
    return table


def overview(cube: xr.Dataset) -> pd.DataFrame:
    """Give the overall thresholds, with how many single ones were reached and how far those vary."""
    names = {f"overall_{column}": column for column in ("threshold", "threshold_low", "threshold_high")}
    overall = cube[list(names)].assign(best_accuracy=cube.overall_accuracy.max("delta_e"))
    table = overall.reset_coords(drop=True).to_dataframe(_BY).rename(columns=names)
    single = thresholds(cube)
    groups = single.assign(or_infinity=single.threshold.fillna(np.inf)).groupby(_BY)
    quartiles = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
    for name, share in quartiles.items():
        table[name] = groups.or_infinity.agg(np.quantile, share, method="inverted_cdf").replace(np.inf, np.nan)
    table["reached"] = groups.threshold.count().astype(str) + " of " + groups.size().astype(str)
    order = ["variation", "decision", "threshold", "best_accuracy"]
    return table.reset_index().sort_values(order, ascending=[True, True, True, False], key=_sort_key, ignore_index=True)


def _sort_key(column: pd.Series) -> pd.Series:
    """Sort numbers by their value, and names by their first appearance."""
    if column.dtype.kind == "f":
        return column
    codes, _ = pd.factorize(column)
    return pd.Series(codes, column.index)


def confused_pairs(cube: xr.Dataset) -> pd.DataFrame:
    """List the pairs of the palette that each row takes for each other most often, beside the ΔE00 that was shown."""
    first, second = np.triu_indices(cube.sizes["color"], 1)
    names = pd.DataFrame({"first": cube.color.values[first], "second": cube.color.values[second]})
    tables = {}
    for encoder, variation, decision in product(cube.encoder.values, cube.variation.values, cube.decision.values):
        shares = cube.confusion.sel(encoder=encoder, variation=variation, decision=decision).values
        either_way = (shares + shares.T)[first, second] / 2
        lab = cube.shown_lab.sel(variation=variation).values
        pairs = names.assign(delta_e=ciede2000(lab[first], lab[second]), confused=either_way)
        tables[encoder, variation, decision] = pairs[pairs.confused > 0].nlargest(_MOST_CONFUSED, "confused")
    return pd.concat(tables, names=_BY).reset_index(_BY).reset_index(drop=True)


def save_readout(cube: xr.Dataset, path: str | Path) -> None:
    """Save one encoder's linear readout of CIELAB, for one variation, as a state dict for `torch.nn.Linear(D, 3)`.

    It is a safetensors file. It takes embeddings of unit length, or with `metric=euclidean` as they are.
    Its metadata has the `input_size` that it is for, and its mean error on unseen objects as `held_out_delta_e`.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> from safetensors.numpy import load_file
    >>> cube = probe("baseline:oklab", stage="discrimination", hues=[0, 180], directions=2)
    >>> report.save_readout(cube.sel(variation="shape"), "readout.safetensors")
    >>> load_file("readout.safetensors")["weight"].shape
    (3, 3)
    """
    from safetensors.numpy import save

    cube = SCHEMA.restore(cube)
    if cube.lab_bias.shape[:2] != (1, 1):
        raise ProbeError("Select one encoder and one variation: cube.sel(encoder=…, variation=…).")
    weights = cube.lab_weights[0, 0].dropna("feature").values.T
    tensors = {
        "weight": np.ascontiguousarray(weights, np.float32),
        "bias": cube.lab_bias.values[0, 0].astype(np.float32),
    }
    metadata = {}
    for name in ("encoder", "variation", "metric", "input_size"):
        if name in cube:
            metadata[name] = str(cube[name].item())
    if "readout_error" in cube:
        metadata["held_out_delta_e"] = str(cube.readout_error.item())
    Path(path).write_bytes(save(tensors, metadata))
