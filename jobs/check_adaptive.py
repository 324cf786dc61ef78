"""Compares the adaptive solver with the exact one on real encoders. Exits 1 where it misses its tolerance."""

import argparse
import sys
from pathlib import Path

import numpy as np

from encoder_probe.experiments.thresholds.field import Palette, iou
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.stimuli.scenes import Scene
from jobs.speed.targets import CELL_TOLERANCE, MEAN_TOLERANCE
from jobs.support.cached_embedder import DOWNLOADABLE, CachedEmbedder
from jobs.support.solving import solve


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoders", nargs="+", default=DOWNLOADABLE[:3])
    parser.add_argument("--hues", nargs="+", type=float, default=[80, 280])
    parser.add_argument("--chromas", nargs="+", type=float, default=[5, 20, 60, 80])
    parser.add_argument("--lightness", type=float, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scene", choices=("flat", "disc", "texture", "mondrian"), default="flat")
    parser.add_argument("--space", choices=("ab", "lab"), default="ab")
    parser.add_argument("--cache", type=Path, default=Path("outputs/embeddings"))
    args = parser.parse_args()
    protocol = Protocol.parse({key: value for key, value in vars(args).items() if key in Protocol.model_fields})
    stimuli = build_stimuli(protocol)

    print("| encoder | cells | largest IoU error | mean absolute error | passes per cell |\n|---|---|---|---|---|")
    missed = False
    for spec in args.encoders:
        embedder = CachedEmbedder(spec, args.cache, Scene(protocol))
        exact = solve("exact", embedder, stimuli)
        adaptive = solve("adaptive", embedder, stimuli)
        error = np.abs(iou(adaptive.distance, stimuli.inside) - iou(exact.distance, stimuli.inside))
        passes = Palette.of(stimuli).forward_passes(adaptive.measured).mean()
        print(f"| {spec} | {len(error)} | {error.max():.4f} | {error.mean():.4f} | {passes:.1f} |", flush=True)
        missed |= error.max() > CELL_TOLERANCE or error.mean() > MEAN_TOLERANCE
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
