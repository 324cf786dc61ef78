"""Checks `stage=psychometric` over HTTP, on simulated observers whose thresholds are known."""

import argparse
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import xarray as xr

from jobs.support.loopback_api import serving
from jobs.support.observers import CURVES, respond


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observers", type=int, default=20, help="each gives ten thresholds")
    truths = np.geomspace(1, 20, parser.parse_args().observers).round(3)
    models = [f"openai:{kind}-{truth}" for kind, truth in zip(cycle(CURVES), truths)]
    with serving(respond) as api, tempfile.TemporaryDirectory() as out:
        settings = ["psychometric.chromas=[0]", "psychometric.hues=[0]", "psychometric.directions=10", "report=false"]
        settings += [f"vlm={','.join(models)}", f"api.base_url={api.url}", "api.key_env=NO_KEY", f"out={out}"]
        command = [sys.executable, "-m", "encoder_probe", "stage=psychometric", *settings]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        cube = xr.open_zarr(Path(out, "psychometric.zarr"), chunks=None).load()
    cube = cube.sel(model=models).squeeze(("chroma", "hue"))
    truth = truths[:, None]
    errors = np.log(cube.threshold.values / truth)
    is_covered = (cube.threshold_low.values <= truth) & (truth <= cube.threshold_high.values)
    coverage = is_covered.mean()
    bias = np.expm1(np.nanmean(errors))
    typical = np.expm1(np.nanmean(np.abs(errors)))
    worst = np.abs(np.expm1(np.nanmean(errors, axis=1))).max()
    print(f"{errors.size} runs, of which {int(cube.reached.sum())} reached a threshold")
    print(f"geometric mean of estimate over truth: {bias:+.1%}; of the worst observer: {worst:.1%} off")
    print(f"geometric mean error of one run: {typical:.1%}; intervals that cover the truth: {coverage:.1%}")
    return 0 if max(abs(bias), typical) <= 0.15 and coverage >= 0.9 else 1


if __name__ == "__main__":
    sys.exit(main())
