"""The ranked table at the end of a sweep."""

import numpy as np
import xarray as xr
from rich import box
from rich.table import Column, Table

from encoder_probe.console import make_console
from encoder_probe.thresholds.cube import color_space_iou


def print_ranking(cube: xr.Dataset) -> None:
    """Chance, ceiling and the colour spaces always stand among the encoders, unranked where not in the cube."""
    rows = [(str(row.encoder.item()), row, True) for row in cube.iou]
    rows += [
        (row.encoder.item(), row, False)
        for row in color_space_iou(cube)
        if row.encoder.item() not in cube.encoder
    ]
    rows += [("ceiling", cube.ceiling, False), ("chance", cube.chance, False)]
    rows.sort(key=lambda row: -round(float(row[1].mean()), 12))

    numbers = (Column(title, justify="right") for title in ("mIoU", "in gamut", "passes/cell"))
    table = Table("#", Column("encoder", overflow="fold"), *numbers, "run", box=box.SIMPLE_HEAD)
    for label, scores, in_cube in rows:
        in_gamut = scores.values[cube.reference_in_gamut.values]
        cells = [label, f"{scores.values.mean():.3f}", f"{in_gamut.mean():.3f}" if in_gamut.size else "–"]
        if not in_cube:
            table.add_row("", *cells, style="dim")
            continue
        own = cube[["miou", "forward_passes"]].sel(encoder=label)
        rank = 1 + np.sum(cube.miou.values > own.miou.item())
        run = f"{own.solver.item()} {own.precision.item()}"
        table.add_row(str(rank), *cells, f"{own.forward_passes.values.mean():.0f}", run)
    make_console().print(table)
