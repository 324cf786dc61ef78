"""A user's program for release 0.6.0, with every name in its manual. Never edit it to make a test pass.

Run it in the folder of the archive beside it, which has what that release printed.
"""

import dataclasses
import inspect
import json
import tempfile

import matplotlib.pyplot as plt
import numpy as np
import own_encoders
import timm
import torch
import xarray
from PIL import Image

import encoder_probe
from encoder_probe import ProbeError, embed, probe, report
from encoder_probe.vlm.colorbench import Grade, grade

CELLS = {"hues": [0, 120, 240], "chromas": [20], "samples": 40}
OWN = {"input_size": 4, "device": "cpu"}
STAGE_OF_FIGURES = {
    "thresholds": "ranking fields by_hue heatmap by_group ellipses scenes training_curves",
    "robustness": "robustness",
    "human": "stress",
    "layers": "layers",
    "confusions": "confusions",
    "spatial": "spatial_scores sensitivity masking matching patterns",
    "psychometric": "psychometric threshold_ellipses trace trials",
    "colorbench": "colorbench separation cost",
    "plates": "plates plate_palettes plate_contrast",
}


def described(cube, score):
    return {
        "variables": {name: cube[name].dims for name in cube.variables},
        "rows": cube.encoder.values.tolist(),
        "scores": np.nan_to_num(cube[score].values.ravel(), nan=-1).tolist(),
    }


def library_model():
    model = timm.create_model("test_resnet")
    own_encoders.write_weights(model, 3)
    return model


def probes():
    student, teacher = own_encoders.first(), own_encoders.second()
    protocol = CELLS | {"lightness": 60, "threshold": 2, "formula": "cie94", "bits": 8, "gamut": "extend", "seed": 3}
    options = {"solver": "exact", "precision": "fp32", "batch_size": 16, "trust_remote_code": False}
    entry = {"encoder": student, "label": "entry", "metric": "euclidean", "input_size": 2}
    cubes = {
        "by name": probe("baseline:oklab", protocol=protocol),
        "a module": probe(spec_or_module=student, protocol="uniform", label="mine", **CELLS, **options, **OWN),
        "a list": probe([student, "baseline:srgb", teacher, entry], solver="exact", **CELLS, **OWN),
        "a models file": probe(models="models.yaml", solver="exact", **CELLS, **OWN),
        "checkpoints": probe("python:own_encoders:first", weights="run/*.ckpt", solver="exact", **CELLS, **OWN),
        "references": probe(model=student, references="palette.csv", space="lab", samples=40, solver="exact", **OWN),
        "a disc": probe(student, scene="disc", size=0.8, surround=[60, 5, 5], solver="exact", **CELLS, **OWN),
        "a picture": probe(student, scene="image", image="picture.png", solver="exact", **CELLS, **OWN),
        "from timm": probe(library_model(), readout="mean", solver="exact", hues=[40], chromas=[20], samples=20),
    }
    found = {name: described(cube, "iou") for name, cube in cubes.items()}
    lists = {"scenes": ["flat", "disc"], "lightnesses": [40], "seeds": [1], "untrained": False}
    found["robustness"] = described(probe(student, "robustness", solver="exact", **lists, **CELLS, **OWN), "iou")
    pair = {"student": student, "teacher": teacher}
    found["human"] = described(probe(pair, stage="human", scene="disc", pairs="pairs.csv", **OWN), "spearman")
    found["layers"] = described(probe(student, stage="layers", names=["1"], solver="exact", **CELLS, **OWN), "iou")
    lattice = {"steps": 3, "neighbours": 2}
    found["confusions"] = described(probe(student, stage="confusions", confusions=lattice, **OWN), "agreement")
    patterns = {"tests": ["gabor_rg"], "normalise": False, "input_size": 16}
    found["spatial"] = described(probe(student, stage="spatial", **patterns), "score")
    with tempfile.TemporaryDirectory() as out:
        for step, model in enumerate(pair.values()):
            cube = probe(model, out=out, label=f"step {step}", report=False, solver="exact", **CELLS, **OWN)
        found["a training loop"] = described(cube, "iou")
    try:
        probe("baseline:srgb", samples=3)
    except ProbeError:
        found["refused"] = True
    return found


def embeddings():
    model = own_encoders.first()
    arrays = {
        "hex": embed(model, ["#c0392b", "#27ae60"], scene="disc", **OWN).sel(color="#c0392b"),
        "srgb": embed("baseline:cielab", np.array([[0.2, 0.4, 0.8]])),
        "a file": embed(model, "picture.png", **OWN),
        "PIL": embed(model, [Image.open("picture.png")], **OWN),
        "a tensor": embed(model, torch.linspace(0, 1, 96).view(2, 3, 4, 4), **OWN),
    }
    return {name: {"dims": each.dims, "values": each.values.ravel()[:9].tolist()} for name, each in arrays.items()}


def opened(stage):
    return xarray.open_zarr(f"study/{stage}.zarr", chunks=None)


def figures():
    found = {}
    for stage, names in STAGE_OF_FIGURES.items():
        cube = opened(stage)
        for name in names.split():
            found[name] = len(getattr(report, f"plot_{name}")(cube, labels={"first": "First"}).axes)
    found["plate_examples"] = len(report.plot_plate_examples("study").axes)
    found["losses"] = len(report.plot_losses("study").axes)
    cube = opened("thresholds")
    figure, axes = plt.subplots()
    found["into axes"] = report.plot_ranking(cube.sel(chroma=20), ax=axes) is figure
    found["into a figure"] = len(report.plot_fields(cube, encoder="baseline:srgb", fig=plt.figure()).axes)
    plt.close("all")
    return found


def tables():
    cube = opened("thresholds")
    names = ("leaderboard", "paired_comparisons", "rank_stability", "ellipse_summary")
    return {name: json.loads(getattr(report, name)(cube).to_json(orient="records")) for name in names}


def grades():
    found = [
        grade(family="hue", truth={"choice": "B"}, reply="B.", lenient=True),
        grade("rgb", {"rgb": [192, 64, 80]}, '{"r": 190, "g": 61, "b": 85}'),
        grade("rgb", {"rgb": [255, 0, 0]}, "red"),
    ]
    return [dataclasses.asdict(each) for each in found if isinstance(each, Grade)]


functions = [probe, embed, grade, *(getattr(report, name) for name in report.__all__)]
printed = {
    "names": sorted(encoder_probe.__all__ + report.__all__),
    "arguments": {each.__name__: list(inspect.signature(each).parameters) for each in functions},
    "probe": probes(),
    "embed": embeddings(),
    "figures": figures(),
    "tables": tables(),
    "grades": grades(),
}
print(json.dumps(printed))
