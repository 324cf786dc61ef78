"""Varies each choice that the threshold paper leaves open, and tabulates how far scores and ranks move.

With --published, it recovers the regions' sizes from the paper's Figure 3, and sets finished cubes beside that figure.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from numpy.typing import NDArray
from scipy.stats import kendalltau

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.cube import protocol_of
from encoder_probe.experiments.thresholds.field import iou
from encoder_probe.models.encoders import registry
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import open_cube
from encoder_probe.tabular.table import Table
from jobs import region_sizes
from jobs.support.cached_embedder import DOWNLOADABLE, CachedEmbedder
from jobs.support.markdown import print_table
from jobs.support.solving import solve

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "uniform": {"sampling": "uniform"},
    "CIE94": {"formula": "cie94"},
    "threshold 3": {"threshold": 3},
    "8 bits": {"bits": "8"},
    "gamut extended": {"gamut": "extend"},
    "published": {"sampling": "uniform", "formula": "cie94"},
    "published, 8 bits": {"sampling": "uniform", "formula": "cie94", "bits": "8"},
}
COSINES = {"exact": None, "fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def with_rounded_cosine(distance: NDArray[np.floating], dtype: torch.dtype | None) -> NDArray[np.floating]:
    """Return 1 − cos as if the cosine had been stored in `dtype`. Errors inside the dot product are left out."""
    if dtype is None:
        return distance
    cosine = 1 - torch.tensor(distance, dtype=torch.float64)
    return 1 - cosine.to(dtype).double().numpy()


def measure(specs: list[str], cell_count: int, cache: Path) -> pd.DataFrame:
    """Measure mIoU by (variant, cosine) and encoder, over cells that are evenly spaced among the 72."""
    cells = np.unique(np.linspace(0, Protocol().cells - 1, cell_count).round().astype(int)).tolist()
    by_variant = {name: build_stimuli(Protocol(**changes)).take(cells) for name, changes in VARIANTS.items()}
    rows: dict[tuple[str, str], dict[str, float]] = {}
    for spec in specs:
        embedder = CachedEmbedder(spec, cache)
        for variant, stimuli in by_variant.items():
            print(f"{spec}: {variant}", file=sys.stderr, flush=True)
            distance = solve("adaptive", embedder, stimuli).distance
            chance = iou(np.zeros(distance.shape), stimuli.inside).mean()
            for cosine, dtype in COSINES.items():
                row = rows.setdefault((variant, cosine), {"chance": chance})
                row[spec] = iou(with_rounded_cosine(distance, dtype), stimuli.inside).mean()
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["variant", "cosine"])


def effects(scores: pd.DataFrame) -> pd.DataFrame:
    """Add each row's shift from the default, its rank agreement with it, and its overlap with the paper."""
    encoders = scores.drop(columns="chance")
    default = encoders.iloc[0]
    published = np.array([registry.facts(registry.parse(spec))["published_miou"] for spec in registry.roster()])
    in_range = (encoders >= np.nanmin(published)) & (encoders <= np.nanmax(published))
    tau = [kendalltau(default, row).statistic if len(default) > 1 else np.nan for _, row in encoders.iterrows()]
    added = {
        "mean shift": (encoders - default).mean(axis=1),
        "Kendall τ": tau,
        "in published range": in_range.sum(axis=1),
    }
    return scores.assign(**added)


def read_published(path: Path) -> xr.DataArray:
    """Read the paper's IoUs, as model × chroma × hue."""
    table = Table(path, ["model", "chroma", "hue_deg", "iou"])
    scores = table.numbers("chroma", "hue_deg", "iou").assign(model=table.text("model"))
    return scores.set_index(["model", "chroma", "hue_deg"]).iou.to_xarray().rename(hue_deg="hue")


def _iou_maps(cube: xr.Dataset) -> dict[str, xr.DataArray]:
    """Collect chroma × hue maps: chance, the ceiling, and the encoders' mean with each rounding of the cosine."""
    maps = {"chance": cube.chance, "ceiling": cube.ceiling}
    if cube.sizes["encoder"]:
        for cosine in ("exact", "fp16", "bf16"):
            distance = with_rounded_cosine(cube.distance.values, COSINES[cosine])
            scores = iou(distance, cube.inside.values)
            maps[f"{len(scores)} encoders, {cosine} cosine"] = cube.chance.copy(data=scores.mean(axis=0))
    return maps


def patterns(published: xr.DataArray, outs: list[Path]) -> pd.DataFrame:
    """Correlate the paper's mean IoU map with ours: over all cells, and with each chroma's mean removed."""
    rows = {}
    for out in outs:
        cube = open_cube(out / "thresholds.zarr")
        cube = cube.sel(encoder=cube.metric == "cosine")
        protocol = protocol_of(cube)
        for name, iou_map in _iou_maps(cube).items():
            ours, theirs = xr.align(iou_map, published.mean("model"))
            if ours.std() > 1e-9:  # a constant map has no correlation
                rows[f"{protocol.sampling}, {protocol.formula}, bits={protocol.bits}", name] = {
                    "cells": ours.size,
                    "IoU by chroma": " / ".join(f"{value:.2f}" for value in ours.mean("hue").values),
                    "r": float(xr.corr(ours, theirs)),
                    "r within chroma": float(xr.corr(ours - ours.mean("hue"), theirs - theirs.mean("hue"))),
                }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["protocol", "map"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoders", nargs="*", default=list(DOWNLOADABLE))
    parser.add_argument("--cells", type=int, default=8, choices=range(1, 73), metavar="1..72")
    parser.add_argument("--cache", type=Path, default=Path("outputs/embeddings"))
    parser.add_argument("--published", type=Path, help="CSV with the columns model, chroma, hue_deg, iou")
    parser.add_argument("--studies", nargs="+", type=Path, default=[], help="folders whose pattern to compare")
    args = parser.parse_args()
    if args.studies and not args.published:
        parser.error("--studies needs --published")
    try:
        if args.published:
            published = read_published(args.published)
            print_table(region_sizes.summary(region_sizes.recovered(published)))
        if args.studies:
            print_table(patterns(published, args.studies))
        if args.encoders:
            print_table(effects(measure(args.encoders, args.cells, args.cache)))
    except ProbeError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
