"""A user's program for release 0.7.0, with the names that are new in its manual. Never edit it to make a test pass.

Run it in the folder of the archive beside it, which has what that release printed.
"""

import inspect
import json
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import own_encoders
import own_stage
import xarray
from safetensors.numpy import load_file

from encoder_probe import extend, probe, report

CELLS = {"hues": [0, 120, 240], "chromas": [20], "samples": 40, "input_size": 4}
STAGE_OF_FIGURES = {
    "discrimination": "discrimination discrimination_curves discrimination_ellipses retrieval views",
    "roundtrip": "drift drift_arrows drift_swatches",
    "words": "word_colors naming naming_map",
    "naming": "naming naming_map",
}


def described(cube, score):
    return {
        "variables": {name: cube[name].dims for name in cube.variables},
        "rows": cube.encoder.values.tolist(),
        "scores": np.nan_to_num(cube[score].values.ravel()[:60], nan=-1).tolist(),
    }


def probes():
    first = own_encoders.first()
    views = {"hues": [0], "directions": 2, "views": 6, "pictures": "photos", "input_size": 16}
    words = {"colors": "names.csv", "terms": ["red", "blue"], "templates": ["a {} shirt"]}
    trips = {"input_size": [8, 16], "steps": 3, "trips": 2, "pictures": "photos"}
    names = ("first", "second", "third")
    runs = [{"encoder": f"python:own_encoders:{name}", "group": "arm", "control": "baseline:srgb"} for name in names]
    return {
        "discrimination": described(probe(first, stage="discrimination", **views), "best_accuracy"),
        "words": described(probe("hf:tiny_clip", stage="words", **words), "similarity"),
        "roundtrip": described(probe(own_stage.Tint(), stage="roundtrip", **trips), "delta_e"),
        "conditions": described(probe([*runs, "baseline:srgb"], **CELLS), "iou"),
        "a scene": described(probe(first, scene="python:own_stage:warm", **CELLS), "iou"),
        "an experiment": described(probe(first, stage=own_stage.STAGE, steps=3, input_size=4), "length"),
    }


def opened(stage):
    return xarray.open_zarr(f"study/{stage}.zarr", chunks=None)


def figures():
    found = {}
    for stage, names in STAGE_OF_FIGURES.items():
        for name in names.split():
            found[f"{stage} {name}"] = len(getattr(report, f"plot_{name}")(opened(stage)).axes)
    found["two cubes"] = len(report.plot_naming([opened("words"), opened("naming")]).axes)
    plt.close("all")
    return found


def exports(folder):
    lights = probe(own_encoders.first(), stage="robustness", scenes=["flat", "disc"], untrained=False, **CELLS)
    report.write_latex(lights, folder / "table.tex", labels={lights.encoder.item(): "Mine"})
    report.write_netcdf(opened("words"), folder / "words.nc")
    report.save_readout(opened("discrimination").isel(encoder=0).sel(variation="place"), folder / "readout.safetensors")
    report.save_correction(opened("roundtrip").sel(encoder="python:own_stage:Tint"), folder / "fix.cube")
    return {
        "variants": len(report.plot_variants(lights).axes),
        "averaged": report.leaderboard(lights.mean("variant")).miou.tolist(),
        "latex": "Mine" in (folder / "table.tex").read_text(),
        "netcdf": xarray.load_dataset(folder / "words.nc").attrs["stage"],
        "readout": {name: each.shape for name, each in load_file(folder / "readout.safetensors").items()},
        "correction": list(map(float, (folder / "fix.cube").read_text().splitlines()[-9000].split())),
    }


with tempfile.TemporaryDirectory() as temporary:
    printed = {
        "names": sorted(extend.__all__ + report.__all__),
        "arguments": {name: list(inspect.signature(getattr(report, name)).parameters) for name in report.__all__},
        "probe": probes(),
        "figures": figures(),
        "exports": exports(Path(temporary)),
    }
print(json.dumps(printed))
