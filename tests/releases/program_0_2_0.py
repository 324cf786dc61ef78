"""A user's program for release 0.2.0, with every name in its docs/python.md. Never edit it to make a test pass.

It prints what it got, as JSON. The archive beside it has what that release printed.
"""

import dataclasses
import json
import sys

import torch
import xarray

import encoder_probe
from encoder_probe import ProbeError, probe, report
from encoder_probe.vlm.colorbench import Grade, grade


class Opponent(torch.nn.Module):
    def forward(self, images):
        red, green, blue = images.double().mean((2, 3)).T
        return torch.stack([3 * (red - green), red + green - 2 * blue, 1 + red + green + blue], dim=1)


def described(cube):
    return {"variables": {name: cube[name].dims for name in cube.variables}, "iou": cube.iou.values.ravel().tolist()}


found = {"names": sorted(encoder_probe.__all__ + report.__all__)}
protocol = {"hues": [0, 120, 240], "chromas": [5, 20], "lightness": 60, "threshold": 2, "formula": "cie94"}
protocol |= {"samples": 40, "bits": 8, "gamut": "extend", "seed": 3}
options = {"solver": "exact", "device": "cpu", "precision": "fp32", "batch_size": 16, "trust_remote_code": False}
found["by name"] = described(probe("baseline:oklab", protocol=protocol))
found["a module"] = described(
    probe(spec_or_module=Opponent(), protocol="uniform", input_size=8, label="mine", **protocol, **options)
)
try:
    probe("baseline:srgb", samples=3)
except ProbeError:
    found["refused"] = True

cube = xarray.open_zarr(f"{sys.argv[1]}/thresholds.zarr", chunks=None).load()
for name in ("leaderboard", "paired_comparisons", "rank_stability", "ellipse_summary"):
    found[name] = json.loads(getattr(report, name)(cube=cube).to_json(orient="records"))
for name in ("plot_ranking", "plot_by_hue", "plot_heatmap", "plot_by_group", "plot_ellipses"):
    found[name] = len(getattr(report, name)(cube=cube).axes)
found["plot_fields"] = report.plot_fields(cube, encoder="baseline:srgb").axes[0].get_title()

grades = [
    grade(family="hue", truth={"choice": "B"}, reply="B.", lenient=True),
    grade("hsl", {"rgb": [255, 0, 0]}, '{"h": 350, "s": 90, "l": 55}'),
    grade("rgb", {"rgb": [255, 0, 0]}, "red"),
]
found["grades"] = [dataclasses.asdict(each) for each in grades if isinstance(each, Grade)]
print(json.dumps(found))
