"""Measures the card for the models that ship with the package, and writes conf/shipped.npz.

    python -m jobs.ship_scores
    python -m jobs.ship_scores 'encoder=[roster,baselines]' +cluster=slurm hydra.launcher.partition=gpu

Any settings go to `+sweep=card`, which resumes. Every model and baseline of the study is shipped.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.cli.main import main as run
from encoder_probe.experiments import battery
from encoder_probe.model_spec import ROUND_TRIP_BASELINES
from encoder_probe.scores import shipped
from encoder_probe.scores.design import UNTRAINED, Design
from encoder_probe.store.cubes import open_cube

MODELS = (
    "timm:resnet18.a1_in1k",
    "timm:resnet50.a1_in1k",
    "timm:vgg16.tv_in1k",
    "timm:densenet121.ra_in1k",
    "timm:vit_base_patch14_dinov2.lvd142m",
    "hf:facebook/dinov2-small",
    "hf:google/vit-base-patch16-224",
    "hf:google/siglip-base-patch16-224",
    "diffusers:stabilityai/sd-vae-ft-mse",
)
_FACTS = ("revision", "input_size", "device", "versions")


def _packed(variable: xr.DataArray) -> NDArray[Any]:
    """Shrink a variable. Of the similarities, keep only which is the largest, since the score needs no more."""
    values = variable.values
    if variable.name == "similarity":
        return np.arange(values.shape[-1]) == values.argmax(axis=-1, keepdims=True)
    return values.astype(np.float32)


def pack(out: Path, path: Path) -> None:
    arrays: dict[str, Any] = {}
    stages = {}
    for part in battery.PARTS:
        if not part.is_in(out):
            continue
        cube = open_cube(part.stage.store(out).cube)
        kinds = {label: kind for label, kind in Design.of(cube).kinds.items() if kind != UNTRAINED}
        cube = cube.sel(encoder=list(kinds))
        variables = list(part.scored_from)
        arrays |= {f"{part.stage.name}.{name}": _packed(cube[name]) for name in variables}
        stages[part.stage.name] = {
            "identity": shipped.identity(cube, variables),
            "kinds": kinds,
            "variables": variables,
            **{name: cube[name].values.tolist() for name in _FACTS},
        }
    np.savez_compressed(path, notes=json.dumps({"version": battery.VERSION, "stages": stages}), **arrays)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("outputs/shipped"))
    parser.add_argument("--to", type=Path, default=Path(str(shipped.FILE)))
    arguments = parser.parse_intermixed_args(argv)
    settings = arguments.settings
    if not any(setting.startswith(("encoder=", "models=")) for setting in settings):
        settings.append(f"encoder={','.join([*MODELS, 'baselines', *ROUND_TRIP_BASELINES])}")
    if code := run(["+sweep=card", f"out={arguments.out}", "report=false", *settings]):
        return code
    pack(arguments.out, arguments.to)
    print(f"Wrote {arguments.to}: {arguments.to.stat().st_size / 1e3:.0f} kB.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
