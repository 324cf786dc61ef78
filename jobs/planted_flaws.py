"""Plants a spot or a jump in a smooth encoder, and counts how often the adaptive solver's held-out samples catch it."""

import argparse
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from encoder_probe import probe
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.targets import CELL_TOLERANCE
from jobs.support.markdown import print_rows

# These cells lie inside sRGB, and far enough apart to have a flaw each.
_CHROMAS = (20,)
_HUES = tuple(range(0, 360, 20))


@dataclass(frozen=True)
class Flaw:
    """The colours within `radius` of `centre` and at least `beyond` along `direction`, all in sRGB."""

    centre: Tensor
    radius: float
    direction: Tensor
    beyond: float

    def holds(self, srgb: Tensor) -> Tensor:
        offsets = srgb - self.centre
        return (offsets.norm(dim=1) <= self.radius) & (offsets @ self.direction >= self.beyond)


class Flawed(nn.Module):
    """A smooth encoder with flaws. A spot's colours move far from all others; a jump's look like their reference."""

    def __init__(self, kind: str, flaws: list[Flaw]) -> None:
        super().__init__()
        self.weight = torch.randn(3, 48, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        self._kind = kind
        self._flaws = flaws

    def forward(self, images: Tensor) -> Tensor:
        srgb = images[:, :, 0, 0].double()
        seen = srgb.clone()
        for flaw in self._flaws:
            moved = srgb + 0.05 if self._kind == "spot" else flaw.centre + 0.2 * (srgb - flaw.centre)
            seen = torch.where(flaw.holds(srgb)[:, None], moved, seen)
        return 1 + torch.tanh(seen @ self.weight)


def plant(kind: str, stimuli: Stimuli, cell: int, samples: int, random: np.random.Generator) -> Flaw:
    """Plant a flaw of this many samples: a spot around one inside the region, or a cap at the cell's rim."""
    srgb = torch.from_numpy(stimuli.srgb[cell]).double()
    reference = torch.from_numpy(stimuli.reference_srgb[cell]).double()
    chosen = srgb[random.choice(np.flatnonzero(stimuli.inside[cell]))]
    if kind == "spot":
        distances = (srgb - chosen).norm(dim=1).sort().values
        return Flaw(chosen, radius=float(distances[samples - 1]), direction=torch.zeros_like(chosen), beyond=0)
    direction = chosen - reference
    projections = ((srgb - reference) @ direction).sort().values
    radius = float((srgb - reference).norm(dim=1).max())
    return Flaw(reference, radius, direction, beyond=float(projections[-samples]))


def trial(kind: str, samples: int, cells: int, seed: int) -> dict[str, float]:
    protocol = Protocol(hues=_HUES, chromas=_CHROMAS, seed=seed)
    random = np.random.default_rng(seed)
    stimuli = build_stimuli(protocol)
    flawed = random.permutation(protocol.cells)[:cells]
    model = Flawed(kind, [plant(kind, stimuli, cell, samples, random) for cell in flawed])
    settings: dict[str, Any] = {"hues": _HUES, "chromas": _CHROMAS, "seed": seed, "input_size": 1, "device": "cpu"}
    adaptive = probe(model, solver="adaptive", **settings).isel(encoder=0)
    exact = probe(model, solver="exact", **settings).isel(encoder=0)
    error = abs(adaptive.iou - exact.iou).values.ravel()
    return {
        "alarm": adaptive.flagged_cells.item() > 0,
        "right": (error[flawed] <= CELL_TOLERANCE).mean(),
        "worst": error.max(),
        "covered": abs(adaptive.miou - exact.miou).item() <= adaptive.solver_error_limit.item(),
        "passes": adaptive.forward_passes.mean().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    rows = []
    for kind, samples, cells in product(("spot", "jump"), (5, 25), (1, len(_HUES))):
        runs = pd.DataFrame([trial(kind, samples, cells, seed) for seed in range(args.runs)])
        rows.append(
            {
                "flaw": f"{kind} of {samples} samples",
                "cells with it": cells,
                "runs with an alarm": f"{runs.alarm.mean():.0%}",
                "flawed cells within 0.01": f"{runs.right.mean():.0%}",
                "largest error": f"{runs.worst.max():.3f}",
                "mIoU within the limit": f"{runs.covered.mean():.0%}",
                "passes per cell": f"{runs.passes.mean():.0f}",
            }
        )
    print_rows(rows)


if __name__ == "__main__":
    main()
