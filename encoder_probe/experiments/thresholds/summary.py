"""The ranked table at the end of a sweep."""

import numpy as np
import xarray as xr

from encoder_probe.console import print_table
from encoder_probe.experiments.thresholds.cube import color_space_iou


def print_ranking(cube: xr.Dataset) -> None:
    """Chance, ceiling and the colour spaces always stand among the encoders, unranked where not in the cube."""
    labels = cube.encoder.values.tolist()
    spaces = color_space_iou(cube)
    scores = {"ceiling": cube.ceiling.values, **dict(zip(spaces.encoder.values, spaces.values, strict=True))}
    scores |= dict(zip(labels, cube.iou.values, strict=True)) | {"chance": cube.chance.values}
    rows = []
    for label, iou in sorted(scores.items(), key=lambda item: -round(float(item[1].mean()), 12)):
        in_gamut = iou[cube.reference_in_gamut.values]
        rank = passes = run = ""
        if label in labels:
            own = cube[["miou", "forward_passes"]].isel(encoder=labels.index(label))
            rank = str(1 + np.sum(cube.miou.values > own.miou.item()))
            passes, run = f"{own.forward_passes.values.mean():.0f}", f"{own.solver.item()} {own.precision.item()}"
        rows.append((rank, label, f"{iou.mean():.3f}", f"{in_gamut.mean():.3f}" if in_gamut.size else "–", passes, run))
    print_table(("#", "encoder", "mIoU", "in gamut", "passes", "run"), rows)
