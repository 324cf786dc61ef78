"""The colours and balancing of each family. Colours are OKLCH (L, C, h°) until rounded to 8-bit sRGB.

Seed 0's first block of 512 has the published colours. Other blocks turn the hues and shift the
lightness, and keep every separation and all the balancing.
"""

import colorsys
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from encoder_probe.color.spaces import from_polar, in_gamut, linear_to_srgb, oklab_to_linear, srgb_to_oklab, to_polar
from encoder_probe.stimuli.colorbench import drawing
from encoder_probe.stimuli.colorbench.drawing import Mark, Rgb, Scene
from encoder_probe.stimuli.colorbench.families import BLOCK, COMPONENTS, caption

Lch = Sequence[float]
_AXES = ("lightness", "chroma", "hue")
_HUES = (25, 115, 205, 295)


@dataclass(frozen=True)
class Item:
    family: str
    scene: Scene
    truth: dict[str, Any]
    design: dict[str, Any]  # with the original manifest's key names


class _Unusable(Exception):
    """A colour is outside sRGB, or two round to the same pixels."""


@dataclass(frozen=True)
class _Variation:
    hue: float = 0
    lightness: float = 0

    def rgb(self, lch: Lch) -> Rgb:
        return _to_rgb((lch[0] + self.lightness, lch[1], lch[2] + self.hue))

    def distinct(self, colors: Sequence[Lch]) -> list[Rgb]:
        rgbs = [self.rgb(color) for color in colors]
        if len(set(rgbs)) < len(rgbs):
            raise _Unusable
        return rgbs

    def turn(self, rgb: Rgb) -> Rgb:
        """Turn a colour that was published as RGB. Some of those lie too near the gamut's edge to turn in OKLCH."""
        hue, lightness, saturation = colorsys.rgb_to_hls(*np.array(rgb) / 255)
        return _round(255 * np.array(colorsys.hls_to_rgb(hue + self.hue / 360, lightness + self.lightness, saturation)))


def _round(channels: Any) -> Rgb:
    red, green, blue = (int(channel + 0.5) for channel in channels)
    return red, green, blue


def _to_rgb(lch: Lch) -> Rgb:
    linear = oklab_to_linear(from_polar(lch))
    if not in_gamut(linear):
        raise _Unusable
    return _round(255 * linear_to_srgb(linear))


def _step(lch: Lch, axis: str, amount: float) -> Lch:
    return [value + amount * (name == axis) for name, value in zip(_AXES, lch, strict=True)]


def _arrange(ranked: Sequence[Any], index: int) -> list[Any]:
    order = ((2, 0, 3, 1), (1, 3, 0, 2), (0, 2, 1, 3))[index // 4 % 3]
    return [ranked[order[(place + index) % 4]] for place in range(4)]


def _option_set(vary: _Variation, index: int, hue: float, axis: str, separation: float) -> list[Rgb]:
    for centre in product((0.65, 0.70, 0.60), (0.055 if axis == "chroma" else 0.075, 0.06, 0.05), [hue]):
        try:
            return _arrange(vary.distinct([_step(centre, axis, k * separation) for k in (-1.5, -0.5, 0.5, 1.5)]), index)
        except _Unusable:
            continue
    raise _Unusable


def _design(group: str, axis: str, separation: float | None, **more: Any) -> dict[str, Any]:
    return {"optionSetId": group, "axis": axis, "intendedSeparation": separation, **more}


def _each_as_reference(
    family: str, options: Sequence[Mark], design: dict[str, Any], box: drawing.Box = drawing.REFERENCE
) -> Iterator[Item]:
    """Make each option R once, so that ignoring R scores 25%."""
    for option in options:
        reference = replace(option, label="R", box=box, ring=None, card=False)
        yield Item(family, Scene(caption(family, ""), (reference, *options)), {"choice": option.label}, design)


def _marks(colors: Sequence[Rgb], boxes: Sequence[drawing.Box] = drawing.OPTIONS, **look: Any) -> list[Mark]:
    return [Mark(label, box, (color,), **look) for label, box, color in zip("ABCD", boxes, colors, strict=False)]


def _matching_and_binding(vary: _Variation) -> Iterator[Item]:
    steps = {"lightness": (0.08, 0.04, 0.02, 0.01), "chroma": (0.025, 0.012, 0.007, 0.004), "hue": (35, 15, 8, 4)}
    for index, (axis, separation) in enumerate((name, step) for name in steps for step in steps[name]):
        colors = _option_set(vary, index, 25 + 45 * (index % 8), axis, separation)
        design = _design(f"matching-{index + 1:02}", axis, separation)
        yield from _each_as_reference("matching", _marks(colors), design)
        yield from _each_as_reference("binding", _marks(colors, card=True), design)


def _ordering(
    vary: _Variation, axis: str, starts: Sequence[Lch], gaps: list[float], words: tuple[str, str]
) -> Iterator[Item]:
    """Make chains of five, so that a middle colour is the higher of one pair and the lower of the next."""
    for index, start in enumerate(starts):
        turned = gaps[index:] + gaps[:index]
        chain = vary.distinct([_step(start, axis, sum(turned[:place])) for place in range(5)])
        if axis == "lightness":
            legend = tuple((grey,) * 3 for grey in (48, 96, 144, 192, 232))
            says = "darker to lighter"
        else:
            legend = tuple(vary.rgb((start[0], 0.02 * k, start[2])) for k in range(5))
            says = "grey to colourful"
        for (link, gap), direction, flipped in product(enumerate(turned), words, (False, True)):
            marks = _marks(chain[link : link + 2][:: -1 if flipped else 1], drawing.PAIR)
            scene = Scene(caption(axis, direction), tuple(marks), legend, says)
            choice = "B" if (direction == words[0]) != flipped else "A"
            yield Item(
                axis,
                scene,
                {"choice": choice},
                _design(f"{axis}-{index + 1}-{link + 1}", axis, gap, direction=direction),
            )


def _lightness(vary: _Variation) -> Iterator[Item]:
    starts = [(0.36, 0, 0), (0.43, 0.05, 25), (0.50, 0.05, 115), (0.58, 0.05, 295)]
    return _ordering(vary, "lightness", starts, [0.10, 0.05, 0.02, 0.01], ("lighter", "darker"))


def _chroma(vary: _Variation) -> Iterator[Item]:
    starts = [(0.65, 0.012, 25), (0.70, 0.008, 70), (0.66, 0.016, 145), (0.64, 0.020, 295)]
    return _ordering(vary, "chroma", starts, [0.06, 0.03, 0.015, 0.008], ("more", "less"))


def _hue(vary: _Variation) -> Iterator[Item]:
    looks = {"fixed": [(0.65, 0.075)] * 4, "varying": [(0.55, 0.045), (0.73, 0.07), (0.59, 0.055), (0.69, 0.065)]}
    for (index, step), condition in product(enumerate((70, 30, 12, 6)), looks):
        hues = _arrange([_HUES[index] + rank * step for rank in range(4)], index)
        colors = vary.distinct([(*look, hue) for look, hue in zip(looks[condition], hues, strict=True)])
        design = _design(f"hue-{index + 1}-{condition}", "hue", step, condition=condition)
        for item, color in zip(_each_as_reference("hue", _marks(colors), design), colors, strict=True):
            if condition == "varying":
                reference = _to_rgb((0.65, 0.075, to_polar(srgb_to_oklab(np.array(color) / 255))[2]))
                marks = (replace(item.scene.marks[0], columns=(reference,)), *item.scene.marks[1:])
                item = replace(item, scene=replace(item.scene, marks=marks))
            yield item


def _gradient(vary: _Variation) -> Iterator[Item]:
    palettes = [
        ((192, 64, 80), (185, 135, 45), None),
        ((38, 112, 190), (135, 85, 175), None),
        ((144, 120, 120), (120, 120, 180), 127),
        ((210, 142, 120), (140, 160, 210), 160),
    ]
    for index, (start, end, luma) in enumerate(palettes):
        ramp = np.linspace(vary.turn(start), vary.turn(end), 240)
        if luma:  # BT.601
            ramp[:, 1] = (luma - ramp.round() @ [0.299, 0, 0.114]) / 0.587
        columns = [_round(column) for column in ramp]
        blocks = [columns[4 + 58 * block : 62 + 58 * block] for block in range(4)]
        orders = _arrange([(0, 1, 2, 3), (1, 0, 2, 3), (0, 1, 3, 2), (1, 0, 3, 2)], index)
        strips = [
            (*columns[:4], *(color for block in order for color in blocks[block]), *columns[-4:]) for order in orders
        ]
        options = [Mark(*parts) for parts in zip("ABCD", drawing.STRIPS[1:], strips, strict=True)]
        yield from _each_as_reference(
            "gradient", options, _design(f"gradient-{index + 1}", "", None), drawing.STRIPS[0]
        )


def _samediff(vary: _Variation) -> Iterator[Item]:
    pairs = [
        *(("lightness", 0.015, start) for start in ((0.50, 0.04, 25), (0.73, 0.065, 205))),
        *(("chroma", 0.008, start) for start in ((0.60, 0.035, 115), (0.72, 0.075, 295))),
        *(("hue", 6, start) for start in ((0.58, 0.08, 70), (0.70, 0.06, 250))),
    ]
    for index, (axis, separation, start) in enumerate(pairs):
        a, b = vary.distinct([start, _step(start, axis, separation)])
        for colors, direction in product(((a, a), (a, b), (b, b), (b, a)), ("sameA", "sameB")):
            same = colors[0] == colors[1]
            design = _design(f"samediff-{index + 1}", axis, 0 if same else separation, direction=direction, same=same)
            scene = Scene(caption("samediff", direction), tuple(_marks(colors, drawing.PAIR)))
            yield Item("samediff", scene, {"choice": "A" if same == (direction == "sameA") else "B"}, design)


def _context(vary: _Variation) -> Iterator[Item]:
    rings = [_to_rgb(ring) for ring in ((0.25, 0, 0), (0.85, 0.03, 80), (0.60, 0.15, 30), (0.60, 0.09, 220))]
    conditions = {"neutral": [drawing.NEUTRAL] * 4} | {f"surround-{k + 1}": rings[k:] + rings[:k] for k in range(4)}
    for index, (axis, step) in enumerate((("lightness", 0.04), ("chroma", 0.012), ("hue", 15), ("lightness", 0.04))):
        plain = _marks(_option_set(vary, index, _HUES[index], axis, step))
        name = f"context-{index + 1:02}"
        for condition, surrounds in conditions.items():
            options = [replace(mark, ring=ring) for mark, ring in zip(plain, surrounds, strict=True)]
            design = _design(f"{name}-{condition}", axis, step, condition=condition, interventionSetId=name)
            yield from _each_as_reference("context", options, design)


def _smallmatch(vary: _Variation) -> Iterator[Item]:
    for index, (axis, step) in enumerate((("lightness", 0.03), ("chroma", 0.01), ("hue", 10), ("lightness", 0.03))):
        colors = _option_set(vary, index, _HUES[index], axis, step)
        name = f"smallmatch-{index + 1:02}"
        for side, stroke in ((20, 0), (84, 0), (84, 3), (84, 12)):
            condition = f"outline-{stroke}" if stroke else f"filled-{side}"
            look = {"condition": condition, "interventionSetId": name, "sizePx": side, "strokePx": stroke}
            design = _design(f"{name}-{condition}", axis, step, **look)
            yield from _each_as_reference("smallmatch", _marks(colors, side=side, stroke=stroke), design)


def _numeric(vary: _Variation) -> Iterator[Item]:
    targets: list[Rgb] = [
        *((192, 64, 80), (38, 112, 190), (60, 140, 100), (185, 135, 45), (135, 85, 175), (22, 48, 75)),
        *((225, 215, 188), (128, 128, 128), (230, 32, 44), (24, 158, 82), (44, 84, 228), (236, 208, 44)),
        *((198, 58, 188), (44, 178, 198), (16, 16, 18), (243, 243, 240)),
    ]
    for (index, color), family in product(enumerate(map(vary.turn, targets)), COMPONENTS):
        scene = Scene(caption(family, ""), (Mark("R", drawing.TARGET, (color,)),))
        yield Item(family, scene, {"rgb": list(color)}, _design(f"target-{index + 1:02}", "", None))


# The keys seed each builder's variation. Changing one would change the questions of every seed but 0.
_BUILDERS = {
    "_matching_and_binding": _matching_and_binding,
    "_lightness": _lightness,
    "_chroma": _chroma,
    "_hue": _hue,
    "_gradient": _gradient,
    "_samediff": _samediff,
    "_context": _context,
    "_smallmatch": _smallmatch,
    "_numeric": _numeric,
}


def design_items(seed: int, size: int, readable: Callable[[Item], bool]) -> Iterator[Item]:
    """Design the items.

    `readable` says whether an item's truth survives rounding; a variation where one does not is drawn again.
    """
    for block, (name, build) in product(range(size // BLOCK), _BUILDERS.items()):
        draw = random.Random(f"{seed} {block} {name}")
        published = seed == block == 0
        for _ in range(1 if published else 100):
            vary = _Variation() if published else _Variation(360 * draw.random(), 0.06 * draw.random() - 0.03)
            try:
                items = list(build(vary))
            except _Unusable:
                continue
            if all(map(readable, items)):
                break
        else:
            raise RuntimeError(f"{name} found no usable colours")
        suffix = f"-block{block + 1}" if block else ""
        for item in items:
            groups = {
                key: item.design[key] + suffix for key in ("optionSetId", "interventionSetId") if key in item.design
            }
            yield replace(item, design=item.design | groups)


def numeric_truths(seed: int, size: int) -> list[dict[str, Any]]:
    """List the truths that tell one seed's question set from another's, without drawing."""
    return [item.truth for item in design_items(seed, size, lambda _: True) if item.family == "rgb"]
