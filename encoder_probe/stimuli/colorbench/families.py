"""The twelve families: what each asks, and what form its answer takes."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.question import choice_schema

# A choice family's letters.
CHOICES = {
    "matching": "ABCD",
    "lightness": "AB",
    "chroma": "AB",
    "hue": "ABCD",
    "binding": "ABCD",
    "gradient": "ABCD",
    "samediff": "AB",
    "context": "ABCD",
    "smallmatch": "ABCD",
}
# A numeric family's keys, in order.
COMPONENTS = {"rgb": "rgb", "hsl": "hsl", "oklch": "lch"}
FAMILIES = (*CHOICES, *COMPONENTS)
BLOCK = 512  # questions in one balanced set

_SHOWN = "The image shows one flat patch, R. Judge its colour and give it"
# The caption drawn in the image, and the prompt. {} is the design's direction, in words.
_WORDING = {
    "matching": ("Find the colour of R.", "One of the squares A to D is filled with exactly the colour of R. Which?"),
    "lightness": ("Pick the {} square.", "Look at the fills of squares A and B. Pick the {} one."),
    "chroma": (
        "Pick the {} colourful square.",
        "The sample row runs from grey to colourful. On that scale, and leaving lightness aside, "
        "pick the {} colourful of squares A and B.",
    ),
    "hue": (
        "Find the hue of R.",
        "One of the squares A to D shares its hue with R, though it may be lighter, darker, "
        "greyer or more vivid. Which?",
    ),
    "binding": (
        "Find the card with the colour of R.",
        "Each card, A to D, holds a coloured square. On which card is it exactly the colour of R? "
        "The frames and grey bars do not count.",
    ),
    "gradient": (
        "Find the strip that equals R.",
        "Follow strip R from left to right. One of the strips A to D has the same colour at every point. Which?",
    ),
    "samediff": (
        "Compare the two squares.",
        'Decide whether the two squares are filled with one and the same colour. Choose "{}" if they are, '
        'and "{}" if they differ at all.',
    ),
    "context": (
        "Find the centre with the colour of R.",
        "One of the options A to D has exactly the colour of R at its centre. Which? "
        "Any ring around it does not count.",
    ),
    "smallmatch": (
        "Find the mark with the colour of R.",
        "The marks are filled squares or outlines. One of the marks A to D is drawn in exactly the colour of R. Which?",
    ),
    "rgb": ("Judge the colour of R.", f"{_SHOWN} as 8-bit sRGB: r, g and b are whole numbers from 0 to 255."),
    "hsl": (
        "Judge the colour of R.",
        f"{_SHOWN} as the HSL of sRGB: h is in degrees from 0 to below 360 (0 for a grey); s and l run from 0 to 100.",
    ),
    "oklch": (
        "Judge the colour of R.",
        f"{_SHOWN} as OKLCH: l runs from 0 to 1, c is the chroma (0 or more, not a percentage), "
        "and h is in degrees from 0 to below 360 (0 for a grey).",
    ),
}


def _direction_words(direction: str) -> tuple[str, ...]:
    return {"sameA": ("A", "B"), "sameB": ("B", "A")}.get(direction, (direction,))


def samediff_choice(is_same: bool, direction: str) -> str:
    """Return the right letter. The direction says which letter means that the two are the same."""
    if direction == "sameA":
        return "A" if is_same else "B"
    return "B" if is_same else "A"


def caption(family: str, direction: str) -> str:
    template, _ = _WORDING[family]
    return template.format(*_direction_words(direction))


def prompt(family: str, direction: str) -> str:
    """Write the prompt. It describes the answer's form in words, since an example would suggest an answer."""
    _, template = _WORDING[family]
    task = template.format(*_direction_words(direction))
    if family in CHOICES:
        form = 'whose only key is "choice", with your letter as its value'
    else:
        form = 'whose keys are "{}", "{}" and "{}", with numbers as their values'.format(*COMPONENTS[family])
    return f"{task} Write nothing but a JSON object {form}."


def schema(family: str) -> dict[str, Any]:
    if family in CHOICES:
        return choice_schema(CHOICES[family])
    number_type = "integer" if family == "rgb" else "number"
    properties = {key: {"type": number_type} for key in COMPONENTS[family]}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _is_8_bit(channel: object) -> bool:
    return isinstance(channel, Integral) and not isinstance(channel, bool) and channel in range(256)


def check_truth(family: str, truth: Any) -> None:
    if family in CHOICES:
        if not isinstance(truth, Mapping) or truth.get("choice") not in list(CHOICES[family]):
            raise ProbeError(f'The truth for {family} must be {{"choice": one of {CHOICES[family]}}}, not {truth!r}.')
        return
    rgb = truth.get("rgb") if isinstance(truth, Mapping) else None
    channels = list(rgb) if isinstance(rgb, Collection) else []
    if len(channels) != 3 or not all(_is_8_bit(channel) for channel in channels):
        raise ProbeError(f'The truth for {family} must be {{"rgb": [r, g, b]}}, from 0 to 255, not {truth!r}.')
