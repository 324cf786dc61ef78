"""Reads a reply strictly or leniently, and grades it by the published rules."""

import colorsys
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from encoder_probe.color.spaces import from_polar, in_gamut, oklab_to_linear, srgb_to_oklab, to_polar
from encoder_probe.errors import one_of
from encoder_probe.experiments.colorbench import BANDS
from encoder_probe.models.vlm.reading import split
from encoder_probe.stimuli.colorbench.families import CHOICES, COMPONENTS, FAMILIES, check_truth

Prediction = dict[str, Any]

_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "rgb": dict.fromkeys("rgb", (0, 255)),
    "hsl": {"s": (0, 100), "l": (0, 100)},
    "oklch": {"l": (0, 1), "c": (0, math.inf)},
}
_DECORATION = r"""[\s*_`$"'()\[\].!:]*"""
_LEAD_IN = rf"(?:the\s+)?(?:(?:correct|final|my)\s+)?(?:answer|choice|option)(?:\s+is)?\b{_DECORATION}"
_BARE_LETTER = re.compile(rf"{_DECORATION}(?:{_LEAD_IN})?([A-D]){_DECORATION}", re.IGNORECASE)
_LONGEST_BARE_REPLY = 80
_BOX = re.compile(
    r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}|<\|begin_of_box\|>(.*?)<\|end_of_box\|>|<answer>(.*?)</answer>",
    re.DOTALL | re.IGNORECASE,
)
_LATEX = re.compile(r"\\(?:text\w*|math\w+|bm|,|;|!| )|[\\{}]")
_DISOWNED = re.compile(r"(?:\bnot|n't|\bor)\b(?: be)?[\s$*(\[\\]*\Z", re.IGNORECASE)
_ALTERNATIVE = re.compile(r"[\s$*)\],\\]*(?:or\b|/|is (?:not|wrong|incorrect))", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')

CORRECT_WITHIN = 0.01
_NO_HUE_BELOW_CHROMA = 0.02


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)


def _with_lower_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return _without_duplicates([(key.lower(), value) for key, value in pairs])


def _load(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates)
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("not one JSON value") from None


def _checked_choice(family: str, value: Any) -> str:
    choice = value.strip().upper() if isinstance(value, str) else ""
    if choice not in list(CHOICES[family]):
        raise ValueError(f"the choice is not one of {CHOICES[family]}")
    return choice


def _checked_component(family: str, key: str, value: Any) -> float:
    types = (int,) if family == "rgb" else (int, float)
    # By `type`, since a bool is an int too. The comparison also fails for NaN, and for an int too large for a float.
    if type(value) not in types or not abs(value) < 1.7e308:
        expected = "an integer" if family == "rgb" else "a finite number"
        raise ValueError(f"{key} is not {expected}")
    low, high = _RANGES[family].get(key, (-math.inf, math.inf))
    if not low <= value <= high:
        raise ValueError(f"{key} is out of range")
    return value % 360 if key == "h" else value


def _checked(family: str, value: Any) -> Prediction:
    """Turn a JSON value into a family's prediction, or raise ValueError with the reason."""
    keys = list(COMPONENTS.get(family, ["choice"]))
    if not isinstance(value, dict) or set(value) != set(keys):
        raise ValueError(f"not an object with exactly the keys {', '.join(keys)}")
    if family in CHOICES:
        return {"choice": _checked_choice(family, value["choice"])}
    return {key: _checked_component(family, key, value[key]) for key in keys}


def parse_strict(family: str, reply: str) -> Prediction:
    """Read a reply that is exactly the JSON object asked for, or raise ValueError with the reason."""
    return _checked(family, _load(reply.strip()))


def _objects_in(reply: str) -> Iterator[dict[str, Any]]:
    """Find the outermost JSON objects, with keys in lower case. One that is broken or cut off spoils the reply."""
    decoder = json.JSONDecoder(object_pairs_hook=_with_lower_keys)
    end = 0
    while start := _OBJECT_START.search(reply, end):
        try:
            value, end = decoder.raw_decode(reply, start.start())
        except (json.JSONDecodeError, RecursionError):
            raise ValueError("broken JSON") from None
        yield value


def _plain_number(value: Any) -> Any:
    """Read 128.0 and "128" as 128."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]+)?", value.strip()):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _boxed_letters(reply: str) -> Iterator[str]:
    """Find the boxed letters.

    A box that holds anything else, or that the reply denies or sets beside another answer, spoils it.
    """
    for box in _BOX.finditer(reply):
        inside = box[1] or box[2] or box[3] or ""
        if _OBJECT_START.search(inside):
            continue
        if _BOX.search(inside):
            yield from _boxed_letters(inside)
            continue
        letter = _BARE_LETTER.fullmatch(_LATEX.sub("", inside)) if len(inside) <= _LONGEST_BARE_REPLY else None
        is_denied = _DISOWNED.search(reply[: box.start()][-20:])
        has_alternative = _ALTERNATIVE.match(reply, box.end())
        if not letter or is_denied or has_alternative:
            raise ValueError("no single answer")
        yield letter[1]


def _choices_in(family: str, reply: str) -> list[Prediction]:
    """List every choice that a reply makes: as a bare letter, in a box, or in a JSON object."""
    unfenced = re.sub(r"```(?:json|text)?", "", reply).strip()
    if len(unfenced) <= _LONGEST_BARE_REPLY and (bare := _BARE_LETTER.fullmatch(unfenced)):
        return [_checked(family, {"choice": bare[1]})]
    choices = [_checked(family, {"choice": letter}) for letter in _boxed_letters(reply)]
    for value in _objects_in(reply):
        choices += [_checked(family, {"choice": value[key]}) for key in ("choice", "answer") if key in value]
    return choices


def _estimates_in(family: str, reply: str) -> list[Prediction]:
    """List the estimate of each JSON object that has all of the family's components."""
    estimates = []
    for value in _objects_in(reply):
        if set(COMPONENTS[family]) <= set(value):
            components = {key: _plain_number(value[key]) for key in COMPONENTS[family]}
            estimates.append(_checked(family, components))
    return estimates


def parse_lenient(family: str, reply: str) -> Prediction:
    """Read also a reply that is just a letter, a boxed letter, and JSON among other text, if all of it agrees."""
    with suppress(ValueError):
        return parse_strict(family, reply)
    predictions = _choices_in(family, reply) if family in CHOICES else _estimates_in(family, reply)
    if not predictions or any(prediction != predictions[0] for prediction in predictions):
        raise ValueError("no single answer")
    return predictions[0]


@dataclass(frozen=True)
class Grade:
    """The verdict on one reply. None marks what does not apply. An invalid reply is wrong and scores 0.

    Examples
    --------
    >>> from encoder_probe.vlm.colorbench import grade
    >>> verdict = grade("matching", {"choice": "B"}, "the second")
    >>> verdict.valid, verdict.score, verdict.error
    (False, 0.0, 'not one JSON value')
    """

    valid: bool
    correct: bool
    score: float  # 0 to 100; for a number, the similarity 100 (1 − ΔEOK / 0.2)
    tight_score: float | None = None  # the same with 0.05
    delta_e_ok: float | None = None
    within_bands: dict[float, bool] = field(default_factory=dict)
    exact: bool | None = None  # rgb only
    out_of_srgb: bool | None = None
    component_errors: dict[str, float | None] = field(default_factory=dict)
    prediction: Prediction | None = None
    error: str | None = None  # why it is invalid


def components_of(family: str, rgb: Sequence[int]) -> dict[str, float]:
    """Write an 8-bit sRGB colour in a numeric family's components."""
    srgb = np.array(rgb) / 255
    hue, lightness, saturation = colorsys.rgb_to_hls(*srgb.tolist())
    values = {
        "rgb": [int(channel) for channel in rgb],
        "hsl": [360 * hue, min(100, 100 * saturation), 100 * lightness],
        "oklch": to_polar(srgb_to_oklab(srgb)).tolist(),
    }
    return dict(zip(COMPONENTS[family], values[family], strict=True))


def _component_errors(family: str, rgb: Sequence[int], prediction: Prediction) -> dict[str, float | None]:
    steps = {key: abs(prediction[key] - value) for key, value in components_of(family, rgb).items()}
    errors: dict[str, float | None] = dict(steps)
    if "h" in steps:
        has_hue = components_of("oklch", rgb)["c"] >= _NO_HUE_BELOW_CHROMA
        errors["h"] = min(steps["h"], 360 - steps["h"]) if has_hue else None
    if "s" in steps and set(rgb) in ({0}, {255}):
        errors["s"] = None
    return errors


def _grade_color(family: str, rgb: Sequence[int], prediction: Prediction) -> Grade:
    first, second, third = (float(prediction[key]) for key in COMPONENTS[family])
    outside = False
    if family == "oklch":  # scored where it lies, unclipped
        oklab = from_polar([first, second, third])
        outside = second > 1 or not in_gamut(oklab_to_linear(oklab), tolerance=1e-7)
    elif family == "hsl":
        oklab = srgb_to_oklab(colorsys.hls_to_rgb(first / 360, third / 100, second / 100))
    else:
        oklab = srgb_to_oklab(np.array([first, second, third]) / 255)
    distance = math.dist(oklab, srgb_to_oklab(np.array(rgb) / 255))
    return Grade(
        valid=True,
        correct=distance <= CORRECT_WITHIN,
        score=100 * (1 - min(distance / 0.2, 1)),
        tight_score=100 * (1 - min(distance / 0.05, 1)),
        delta_e_ok=distance,
        within_bands={band: distance <= band for band in BANDS},
        exact=[first, second, third] == list(rgb) if family == "rgb" else None,
        out_of_srgb=outside,
        component_errors=_component_errors(family, rgb, prediction),
        prediction=prediction,
    )


def _grade_invalid(family: str, error: str) -> Grade:
    if family in CHOICES:
        return Grade(valid=False, correct=False, score=0.0, error=error)
    return Grade(
        valid=False,
        correct=False,
        score=0.0,
        tight_score=0.0,
        within_bands=dict.fromkeys(BANDS, False),
        exact=False if family == "rgb" else None,
        error=error,
    )


def grade(family: str, truth: Mapping[str, Any], reply: str | None, *, lenient: bool = False) -> Grade:
    """Grade a model's raw reply by ColorBench's published rules.

    Parameters
    ----------
    family
        One of the twelve, such as "matching" or "oklch".
    truth
        {"choice": "A"}, or {"rgb": [r, g, b]} in 8-bit sRGB.
    reply
        The model's text. Reasoning in it, such as a <think> block, is left out. None is invalid.
    lenient
        Also read wrapped JSON, and a bare or boxed letter.

    Returns
    -------
    Grade
        A numeric estimate is correct within ΔEOK 0.01.

    Raises
    ------
    ProbeError
        If the family is unknown, or the truth does not suit it.

    Examples
    --------
    >>> from encoder_probe.vlm.colorbench import grade
    >>> [grade("matching", {"choice": "B"}, "B.", lenient=lenient).correct for lenient in (False, True)]
    [False, True]
    >>> round(grade("rgb", {"rgb": [22, 48, 75]}, '{"r": 25, "g": 48, "b": 78}').delta_e_ok, 4)
    0.0067
    """
    family = one_of("family", family, FAMILIES)
    check_truth(family, truth)
    parse = parse_lenient if lenient else parse_strict
    try:
        _, answer = split(reply or "")
        prediction = parse(family, answer)
    except ValueError as error:
        return _grade_invalid(family, str(error))
    if family in COMPONENTS:
        return _grade_color(family, truth["rgb"], prediction)
    correct = prediction["choice"] == truth["choice"]
    return Grade(valid=True, correct=correct, score=100.0 if correct else 0.0, prediction=prediction)
