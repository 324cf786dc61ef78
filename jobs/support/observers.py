"""Simulated observers whose thresholds are known. They see only the PNG, and use colour-science for its colours."""

import base64
import hashlib
import io
import json

import colour
import numpy as np
from colour.blindness import CVD_MATRICES_MACHADO2010
from numpy.typing import NDArray
from PIL import Image
from scipy.special import ndtr

from jobs.support.loopback_api import Request, Response, completion

# The share correct at a multiple of the threshold. The second is not of the family that the staircase fits.
CURVES = {
    "weibull": lambda x: 0.5 + 0.48 * (1 - np.exp(np.log(1 - 0.25 / 0.48) * x**3)),
    "normal": lambda x: 0.5 + 0.5 * ndtr(np.log(x) / 0.35),
}


def mean_colors(png: bytes) -> NDArray[np.float64]:
    """Read linear sRGB in the middles of the left disc, the right disc and the top, without the black between dots."""
    image = np.asarray(Image.open(io.BytesIO(png)))
    side = len(image)
    reach = side // 10
    centres = [(side // 2, side // 4), (side // 2, 3 * side // 4), (reach, side // 2)]
    patches = [image[y - reach : y + reach : 2, x - reach : x + reach : 2].reshape(-1, 3) for y, x in centres]
    linear = colour.cctf_decoding(np.arange(256) / 255)
    without_black = [pixels[pixels.any(axis=1)] for pixels in patches]
    return np.array([linear[pixels].mean(axis=0) for pixels in without_black])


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
    image_url = request.body["messages"][0]["content"][0]["image_url"]["url"]
    png = base64.b64decode(image_url.partition(",")[2])
    differences = signals(kind, mean_colors(png))
    is_right = True
    if threshold:
        curve = CURVES.get(kind, CURVES["weibull"])
        digest = hashlib.sha256(png + threshold.encode()).digest()
        luck = int.from_bytes(digest[:4]) / 2**32  # uniform in [0, 1)
        is_right = luck < curve(differences.max() / float(threshold))
    left_differs_more = differences[0] > differences[1]
    says_left = kind == "left" or left_differs_more == is_right
    return completion(json.dumps({"choice": "left" if says_left else "right"}))
