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
from encoder_probe.stimuli.colorbench.families import BLOCK, COMPONENTS, caption, samediff_choice

Lch = Sequence[float]
_AXES = ("lightness", "chroma", "hue")
_HUES = (25, 115, 205, 295)
_ATTEMPTS = 100  # at a variation with usable colours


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
    """How far a block's colours are turned and lightened from the published ones."""

    hue: float = 0
    lightness: float = 0

    def rgb(self, lch: Lch) -> Rgb:
        lightness, chroma, hue = lch
        return _to_rgb((lightness + self.lightness, chroma, hue + self.hue))

    def distinct(self, colors: Sequence[Lch]) -> list[Rgb]:
        rgbs = [self.rgb(color) for color in colors]
        if len(set(rgbs)) < len(rgbs):
            raise _Unusable
        return rgbs

    def turn(self, rgb: Rgb) -> Rgb:
        """Turn a colour that was published as RGB. Some of those lie too near the gamut's edge to turn in OKLCH."""
        hue, lightness, saturation = colorsys.rgb_to_hls(*np.array(rgb) / 255)
        turned = colorsys.hls_to_rgb(hue + self.hue / 360, lightness + self.lightness, saturation)
        return _round(255 * np.array(turned))


def _round(channels: Any) -> Rgb:
    red, green, blue = (int(channel + 0.5) for channel in channels)
    return red, green, blue


def _to_rgb(lch: Lch) -> Rgb:
    linear = oklab_to_linear(from_polar(lch))
    if not in_gamut(linear):
        raise _Unusable
    return _round(255 * linear_to_srgb(linear))


def _step(lch: Lch, axis: str, amount: float) -> Lch:
    moved = list(lch)
    moved[_AXES.index(axis)] += amount
    return moved


def _arrange(ranked: Sequence[Any], index: int) -> list[Any]:
    """Shuffle four options as the published set of this index does, so that a letter does not give away a rank."""
    orders = ((2, 0, 3, 1), (1, 3, 0, 2), (0, 2, 1, 3))
    order = orders[index // 4 % 3]
    return [ranked[rank] for rank in _rotated(order, index % 4)]


def _rotated(items: Sequence[Any], by: int) -> list[Any]:
    return [*items[by:], *items[:by]]


def _option_set(vary: _Variation, index: int, hue: float, axis: str, separation: float) -> list[Rgb]:
    """Space four colours evenly along an axis, around the first centre at which all four are usable."""
    lightnesses = (0.65, 0.70, 0.60)
    chromas = (0.055 if axis == "chroma" else 0.075, 0.06, 0.05)
    for lightness, chroma in product(lightnesses, chromas):
        colors = [_step((lightness, chroma, hue), axis, k * separation) for k in (-1.5, -0.5, 0.5, 1.5)]
        try:
            return _arrange(vary.distinct(colors), index)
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
    steps = [
        *(("lightness", separation) for separation in (0.08, 0.04, 0.02, 0.01)),
        *(("chroma", separation) for separation in (0.025, 0.012, 0.007, 0.004)),
        *(("hue", separation) for separation in (35, 15, 8, 4)),
    ]
    for index, (axis, separation) in enumerate(steps):
        colors = _option_set(vary, index, 25 + 45 * (index % 8), axis, separation)
        design = _design(f"matching-{index + 1:02}", axis, separation)
        yield from _each_as_reference("matching", _marks(colors), design)
        yield from _each_as_reference("binding", _marks(colors, card=True), design)


def _legend(vary: _Variation, axis: str, start: Lch) -> tuple[tuple[Rgb, ...], str]:
    """Return the row of samples that shows what the axis means, and its caption."""
    if axis == "lightness":
        return tuple((grey, grey, grey) for grey in (48, 96, 144, 192, 232)), "darker to lighter"
    lightness, _, hue = start
    return tuple(vary.rgb((lightness, 0.02 * k, hue)) for k in range(5)), "grey to colourful"


def _ordering(
    vary: _Variation, axis: str, starts: Sequence[Lch], gaps: list[float], words: tuple[str, str]
) -> Iterator[Item]:
    """Make chains of five, so that a middle colour is the higher of one pair and the lower of the next.

    `words` ask for the higher and for the lower of a pair.
    """
    for index, start in enumerate(starts):
        chain_gaps = _rotated(gaps, index)
        chain = vary.distinct([_step(start, axis, sum(chain_gaps[:place])) for place in range(5)])
        legend, legend_caption = _legend(vary, axis, start)
        for link, gap in enumerate(chain_gaps):
            lower, higher = chain[link], chain[link + 1]
            for direction, answer in zip(words, (higher, lower), strict=True):
                design = _design(f"{axis}-{index + 1}-{link + 1}", axis, gap, direction=direction)
                for pair in ((lower, higher), (higher, lower)):
                    marks = tuple(_marks(pair, drawing.PAIR))
                    scene = Scene(caption(axis, direction), marks, legend, legend_caption)
                    choice = "A" if pair[0] == answer else "B"
                    yield Item(axis, scene, {"choice": choice}, design)


def _lightness(vary: _Variation) -> Iterator[Item]:
    starts = [(0.36, 0, 0), (0.43, 0.05, 25), (0.50, 0.05, 115), (0.58, 0.05, 295)]
    return _ordering(vary, "lightness", starts, [0.10, 0.05, 0.02, 0.01], ("lighter", "darker"))


def _chroma(vary: _Variation) -> Iterator[Item]:
    starts = [(0.65, 0.012, 25), (0.70, 0.008, 70), (0.66, 0.016, 145), (0.64, 0.020, 295)]
    return _ordering(vary, "chroma", starts, [0.06, 0.03, 0.015, 0.008], ("more", "less"))


def _with_only_hue_shared(item: Item) -> Item:
    """Give R a standard lightness and chroma, so that it matches its option in hue alone."""
    reference, *options = item.scene.marks
    _, _, hue = to_polar(srgb_to_oklab(np.array(reference.columns[0]) / 255))
    reference = replace(reference, columns=(_to_rgb((0.65, 0.075, hue)),))
    return replace(item, scene=replace(item.scene, marks=(reference, *options)))


def _hue(vary: _Variation) -> Iterator[Item]:
    # The lightness and chroma of the four options.
    looks = {"fixed": [(0.65, 0.075)] * 4, "varying": [(0.55, 0.045), (0.73, 0.07), (0.59, 0.055), (0.69, 0.065)]}
    for index, step in enumerate((70, 30, 12, 6)):
        hues = _arrange([_HUES[index] + rank * step for rank in range(4)], index)
        for condition in looks:
            colors = vary.distinct([(*look, hue) for look, hue in zip(looks[condition], hues, strict=True)])
            design = _design(f"hue-{index + 1}-{condition}", "hue", step, condition=condition)
            for item in _each_as_reference("hue", _marks(colors), design):
                yield _with_only_hue_shared(item) if condition == "varying" else item


def _reordered(columns: list[Rgb], order: Sequence[int]) -> tuple[Rgb, ...]:
    """Reorder the four blocks of a strip. The columns at both ends stay, so the ends give nothing away."""
    end, block_width = 4, 58
    strip = columns[:end]
    for block in order:
        start = end + block_width * block
        strip += columns[start : start + block_width]
    return (*strip, *columns[-end:])


def _gradient(vary: _Variation) -> Iterator[Item]:
    # The two ends, and the luma if it is held constant.
    palettes = [
        ((192, 64, 80), (185, 135, 45), None),
        ((38, 112, 190), (135, 85, 175), None),
        ((144, 120, 120), (120, 120, 180), 127),
        ((210, 142, 120), (140, 160, 210), 160),
    ]
    for index, (start, end, luma) in enumerate(palettes):
        ramp = np.linspace(vary.turn(start), vary.turn(end), 240)
        if luma:  # choose green to keep BT.601's luma
            ramp[:, 1] = (luma - ramp.round() @ [0.299, 0, 0.114]) / 0.587
        columns = [_round(column) for column in ramp]
        orders = _arrange([(0, 1, 2, 3), (1, 0, 2, 3), (0, 1, 3, 2), (1, 0, 3, 2)], index)
        reference_box, *boxes = drawing.STRIPS
        options = [
            Mark(label, box, _reordered(columns, order))
            for label, box, order in zip("ABCD", boxes, orders, strict=True)
        ]
        design = _design(f"gradient-{index + 1}", "", None)
        yield from _each_as_reference("gradient", options, design, reference_box)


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
            yield Item("samediff", scene, {"choice": samediff_choice(same, direction)}, design)


def _context(vary: _Variation) -> Iterator[Item]:
    rings = [_to_rgb(ring) for ring in ((0.25, 0, 0), (0.85, 0.03, 80), (0.60, 0.15, 30), (0.60, 0.09, 220))]
    conditions = {"neutral": [drawing.NEUTRAL] * 4}
    for turn in range(4):
        conditions[f"surround-{turn + 1}"] = _rotated(rings, turn)
    steps = (("lightness", 0.04), ("chroma", 0.012), ("hue", 15), ("lightness", 0.04))
    for index, (axis, step) in enumerate(steps):
        plain = _marks(_option_set(vary, index, _HUES[index], axis, step))
        name = f"context-{index + 1:02}"
        for condition, surrounds in conditions.items():
            options = [replace(mark, ring=ring) for mark, ring in zip(plain, surrounds, strict=True)]
            design = _design(f"{name}-{condition}", axis, step, condition=condition, interventionSetId=name)
            yield from _each_as_reference("context", options, design)


def _smallmatch(vary: _Variation) -> Iterator[Item]:
    steps = (("lightness", 0.03), ("chroma", 0.01), ("hue", 10), ("lightness", 0.03))
    for index, (axis, step) in enumerate(steps):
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
    for index, target in enumerate(targets):
        color = vary.turn(target)
        for family in COMPONENTS:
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


def _variations(seed: int, block: int, builder: str) -> Iterator[_Variation]:
    """Yield the variations to try. The published block has only the one that changes nothing."""
    if seed == 0 and block == 0:
        yield _Variation()
        return
    draw = random.Random(f"{seed} {block} {builder}")
    for _ in range(_ATTEMPTS):
        yield _Variation(hue=360 * draw.random(), lightness=0.06 * draw.random() - 0.03)


def _usable_items(seed: int, block: int, builder: str, readable: Callable[[Item], bool]) -> list[Item]:
    for vary in _variations(seed, block, builder):
        try:
            items = list(_BUILDERS[builder](vary))
        except _Unusable:
            continue
        if all(readable(item) for item in items):
            return items
    raise RuntimeError(f"{builder} found no usable colours")


def _in_block(item: Item, block: int) -> Item:
    """Add the block to the names of the item's groups, since blocks do not share colours."""
    if block == 0:
        return item
    design = dict(item.design)
    for key in ("optionSetId", "interventionSetId"):
        if key in design:
            design[key] += f"-block{block + 1}"
    return replace(item, design=design)


def design_items(seed: int, size: int, readable: Callable[[Item], bool]) -> Iterator[Item]:
    """Design the items.

    `readable` tells whether an item's truth survives rounding. If any does not, another variation is drawn.
    """
    for block in range(size // BLOCK):
        for builder in _BUILDERS:
            for item in _usable_items(seed, block, builder, readable):
                yield _in_block(item, block)


def numeric_truths(seed: int, size: int) -> list[dict[str, Any]]:
    """List the truths that tell one seed's question set from another's, without drawing."""
    return [item.truth for item in design_items(seed, size, lambda _: True) if item.family == "rgb"]
