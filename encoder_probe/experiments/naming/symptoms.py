"""Names a pattern in a model's answers, where there is one. It says what was seen, and never why."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from encoder_probe.color.spaces import Floats, srgb_to_lab
from encoder_probe.experiments.naming.analysis import NO_TERM, Naming
from encoder_probe.stimuli.color_names import NamedColors, nearest_prototype

LEAST_ANSWERS = 8
_NEARLY_ALL = 0.9
_MIXED = 0.6  # no one answer is right for more of the colours than this
_GREY = 10  # chroma of a term's prototype
_EXCHANGED = 0.8  # of each of two terms' colours
_FITS = 0.5  # of the answers
_BY_CHANCE = 0.02
_CHANGES: dict[str, Callable[[Floats], Floats]] = {
    "red and blue exchanged": lambda srgb: srgb[:, [2, 1, 0]],
    "red and green exchanged": lambda srgb: srgb[:, [1, 0, 2]],
    "green and blue exchanged": lambda srgb: srgb[:, [0, 2, 1]],
    "the channels in the order green, blue, red": lambda srgb: srgb[:, [1, 2, 0]],
    "the channels in the order blue, red, green": lambda srgb: srgb[:, [2, 0, 1]],
    "the colours inverted": lambda srgb: 1 - srgb,
}

Terms = NDArray[np.intp]


def _commonest(values: Terms) -> tuple[int, float]:
    counts = np.bincount(values)
    return int(counts.argmax()), float(counts.max() / len(values))


def _is_plausible(row: Naming, srgb: Floats, named: Terms) -> NDArray[np.bool_]:
    """Tell whether each term is that of the nearest prototype, or of the survey's nearest colour that has one."""
    is_nearest = nearest_prototype(srgb, row.prototypes) == named
    survey = NamedColors.of(None, row.terms)
    if not (is_known := np.isfinite(survey.human[:, 0])).any():
        return is_nearest
    neighbours = nearest_prototype(srgb, srgb_to_lab(survey.srgb[is_known]))
    return is_nearest | (survey.human[is_known][neighbours, named] > 0)


def _changed_image(row: Naming, srgb: Floats, named: Terms) -> str:
    """Find a change of the image after which clearly more of the answers are plausible."""
    every = np.vstack([srgb, *(change(srgb) for change in _CHANGES.values())])
    as_shown, *others = _is_plausible(row, every, np.tile(named, 1 + len(_CHANGES))).reshape(-1, len(named))
    fits = dict(zip(_CHANGES, others, strict=True))
    name = max(fits, key=lambda each: fits[each].sum())
    gains, losses = (fits[name] & ~as_shown).sum(), (as_shown & ~fits[name]).sum()
    is_clear = fits[name].mean() >= _FITS and binom.sf(gains - 1, gains + losses, 0.5) < _BY_CHANCE
    return f"answers as if it saw {name}" if is_clear else ""


def _exchanged_terms(terms: list[str], expected: Terms, named: Terms) -> str:
    def is_called(term: int, other: int) -> bool:
        own = named[expected == term]
        return len(own) > 1 and bool((own == other).mean() >= _EXCHANGED)

    pairs = combinations(sorted(set(expected)), 2)
    found = [f"{terms[a]} and {terms[b]} exchanged" for a, b in pairs if is_called(a, b) and is_called(b, a)]
    return "; ".join(found)


def symptom(row: Naming) -> str:
    """Judge against people's terms, or for a table that has none against the nearest prototypes."""
    if (row.usual == NO_TERM).mean() > 0.5:
        return "most replies give none of the terms"
    expected = row.truth
    if not row.is_known.any() and row.has_prototypes:
        expected = nearest_prototype(row.srgb, row.prototypes)
    kept = (row.usual != NO_TERM) & (expected != NO_TERM)
    named, expected = row.usual[kept], expected[kept]
    if len(named) < LEAST_ANSWERS or _commonest(expected)[1] > _MIXED:
        return ""
    term, share = _commonest(named)
    if share >= _NEARLY_ALL:
        return f"one answer {'throughout' if share == 1 else 'nearly throughout'}, “{row.terms[term]}”"
    if row.position is not None and (place := _commonest(row.position[kept].astype(int)))[1] >= _NEARLY_ALL:
        return f"option {place[0] + 1} of the list, whatever the colour"
    is_grey = np.hypot(*row.prototypes[:, 1:].T) < _GREY
    if is_grey[named].mean() >= _NEARLY_ALL and is_grey[expected].mean() <= _MIXED:
        return "greys only"
    changed = _changed_image(row, row.srgb[kept], named) if row.has_prototypes else ""
    if found := changed or _exchanged_terms(row.terms, expected, named):
        return found
    _, low, high = row.accuracy(is_strict=False)
    return "no better than chance" if low <= 1 / len(row.terms) and high < min(1 / len(row.terms) + 0.35, 1) else ""
