"""The scores of the yardsticks, and the ranked table at the end of a sweep."""

import pandas as pd
import xarray as xr

from encoder_probe.experiments.thresholds.cube import color_space_iou


def yardsticks(cube: xr.Dataset) -> pd.DataFrame:
    spaces = color_space_iou(cube)
    levels = {"ceiling": cube.ceiling, **dict(zip(spaces.encoder.values, spaces, strict=True)), "chance": cube.chance}
    rows = [(name, float(x.mean()), float(x.where(cube.reference_in_gamut).mean())) for name, x in levels.items()]
    return pd.DataFrame(rows, columns=["observer", "miou", "miou_in_gamut"])


def ranking(cube: xr.Dataset) -> pd.DataFrame:
    """The yardsticks always stand among the encoders, unranked where not in the cube."""
    table = cube[["miou", "miou_in_gamut"]].reset_coords(drop=True).to_dataframe()
    table["passes"] = cube.forward_passes.values.mean(axis=(1, 2)).round().astype(int).astype(str)
    table["run"] = cube.solver.values + " " + cube.precision.values
    table["#"] = table.miou.rank(ascending=False, method="min").map("{:.0f}".format)
    others = yardsticks(cube).set_index("observer").drop(table.index, errors="ignore").assign(passes="", run="")
    table = pd.concat([table, others]).fillna({"#": ""}).sort_values("miou", ascending=False, kind="stable")
    table = table.reset_index(names="encoder").rename(columns={"miou": "mIoU", "miou_in_gamut": "in gamut"})
    return table[["#", "encoder", "mIoU", "in gamut", "passes", "run"]]
