"""Checks `stage=psychometric` over HTTP, on simulated observers whose thresholds are known.

The observers see only the PNG, and use colour-science for its colours. python -m jobs.observers
"""

import argparse
import base64
import hashlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import colour
import numpy as np
import xarray as xr
from colour.blindness import CVD_MATRICES_MACHADO2010
from numpy.typing import NDArray
from PIL import Image
from scipy.special import ndtr

from jobs.support.loopback_api import Request, Response, completion, serving

# The share correct at a multiple of the threshold. The second is not of the family that the staircase fits.
CURVES = {
    "weibull": lambda x: 0.5 + 0.48 * (1 - np.exp(np.log(1 - 0.25 / 0.48) * x**3)),
    "normal": lambda x: 0.5 + 0.5 * ndtr(np.log(x) / 0.35),
}


def mean_colors(png: bytes) -> NDArray[np.float64]:
    """Read linear sRGB in the middles of the left disc, the right disc and the top, without the black between dots."""
    image = np.asarray(Image.open(io.BytesIO(png)))
    side = len(image)
    reach = len(image) // 10
    places = [(side // 2, side // 4), (side // 2, 3 * side // 4), (reach, side // 2)]
    patches = [image[y - reach : y + reach : 2, x - reach : x + reach : 2].reshape(-1, 3) for y, x in places]
    linear = colour.cctf_decoding(np.arange(256) / 255)
    return np.array([linear[each[each.any(axis=1)]].mean(axis=0) for each in patches])


def signals(kind: str, linear: NDArray[np.float64]) -> NDArray[np.float64]:
    """Measure how unlike the top each side looks."""
    if kind == "deuteranope":
        linear = linear @ CVD_MATRICES_MACHADO2010["Deuteranomaly"][1.0].T
    xyz = colour.RGB_to_XYZ(linear, "sRGB")
    if kind == "luminance":
        return np.abs(xyz[:2, 1] - xyz[2, 1])
    if kind in ("trichromat", "deuteranope"):  # who discount the dots' lightness
        xyz = xyz * xyz[2, 1] / xyz[:, 1:2]
    lab = colour.XYZ_to_Lab(xyz)
    return colour.delta_E(lab[2], lab[:2], method="CIE 2000")


def respond(request: Request) -> Response:
    """Answer a request. The model's name is KIND-THRESHOLD. The same image always gets the same reply."""
    kind, _, threshold = request.body["model"].partition("-")
    png = base64.b64decode(request.body["messages"][0]["content"][0]["image_url"]["url"].partition(",")[2])
    found = signals(kind, mean_colors(png))
    luck = int.from_bytes(hashlib.sha256(png + threshold.encode()).digest()[:4]) / 2**32
    is_right = not threshold or luck < CURVES.get(kind, CURVES["weibull"])(found.max() / float(threshold))
    says_left = kind == "left" or (found[0] > found[1]) == is_right
    return completion(json.dumps({"choice": "left" if says_left else "right"}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observers", type=int, default=20, help="each gives ten thresholds")
    truths = np.geomspace(1, 20, parser.parse_args().observers).round(3)
    models = [f"openai:{list(CURVES)[place % 2]}-{truth}" for place, truth in enumerate(truths)]
    with serving(respond) as api, tempfile.TemporaryDirectory() as out:
        settings = ["psychometric.chromas=[0]", "psychometric.hues=[0]", "psychometric.directions=10", "report=false"]
        settings += [f"vlm={','.join(models)}", f"api.base_url={api.url}", "api.key_env=NO_KEY", f"out={out}"]
        command = [sys.executable, "-m", "encoder_probe", "stage=psychometric", *settings]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        cube = (
            xr.open_zarr(Path(out, "psychometric.zarr"), chunks=None)
            .load()
            .sel(model=models)
            .squeeze(("chroma", "hue"))
        )
    errors = np.log(cube.threshold.values / truths[:, None])
    coverage = ((cube.threshold_low.values <= truths[:, None]) & (truths[:, None] <= cube.threshold_high.values)).mean()
    bias = np.expm1(np.nanmean(errors))
    typical = np.expm1(np.nanmean(np.abs(errors)))
    worst = np.abs(np.expm1(np.nanmean(errors, axis=1))).max()
    print(f"{errors.size} runs, of which {int(cube.reached.sum())} reached a threshold")
    print(f"geometric mean of estimate over truth: {bias:+.1%}; of the worst observer: {worst:.1%} off")
    print(f"geometric mean error of one run: {typical:.1%}; intervals that cover the truth: {coverage:.1%}")
    return 0 if max(abs(bias), typical) <= 0.15 and coverage >= 0.9 else 1


if __name__ == "__main__":
    sys.exit(main())
