"""Names a pattern in a model's answers, where there is one. It says what was seen, and never why."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from encoder_probe.color.spaces import Floats, srgb_to_lab
from encoder_probe.experiments.naming.analysis import Naming
from encoder_probe.experiments.naming.truth import NO_TERM, has_answers
from encoder_probe.stimuli.color_names import NamedColors, nearest_prototype

LEAST_ANSWERS = 8
_NEARLY_ALL = 0.9
_MIXED = 0.6  # the colours are a mix if no one answer is right for more than this share of them
_GREY_CHROMA = 10  # a term is a grey if its prototype's chroma is below this
_EXCHANGED = 0.8  # the share of each of two terms' colours that must get the other term
_FITS = 0.5  # the share of the answers that a change of the image must make plausible
_BY_CHANCE = 0.02  # the p value that its gain must be below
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
    """Give the commonest value, and its share."""
    counts = np.bincount(values)
    return int(counts.argmax()), float(counts.max() / len(values))


def _is_plausible(row: Naming, srgb: Floats, named: Terms) -> NDArray[np.bool_]:
    """Tell whether each term is that of the nearest prototype, or of the survey's nearest colour that has one."""
    is_nearest = nearest_prototype(srgb, row.prototypes) == named
    survey = NamedColors.of(None, row.terms)
    is_known = has_answers(survey.human)
    if not is_known.any():
        return is_nearest
    neighbours = nearest_prototype(srgb, srgb_to_lab(survey.srgb[is_known]))
    return is_nearest | (survey.human[is_known][neighbours, named] > 0)


def _changed_image(row: Naming, srgb: Floats, named: Terms) -> str:
    """Find a change of the image after which clearly more of the answers are plausible."""
    versions = [srgb, *(change(srgb) for change in _CHANGES.values())]
    is_plausible = _is_plausible(row, np.vstack(versions), np.tile(named, len(versions)))
    as_shown, *as_changed = is_plausible.reshape(-1, len(named))
    fits = dict(zip(_CHANGES, as_changed, strict=True))
    best = max(fits, key=lambda change: fits[change].sum())
    gains = (fits[best] & ~as_shown).sum()
    losses = (as_shown & ~fits[best]).sum()
    is_clear = fits[best].mean() >= _FITS and binom.sf(gains - 1, gains + losses, 0.5) < _BY_CHANCE
    return f"answers as if it saw {best}" if is_clear else ""


def _exchanged_terms(terms: list[str], expected: Terms, named: Terms) -> str:
    def is_called(term: int, other: int) -> bool:
        answers = named[expected == term]
        return len(answers) > 1 and bool((answers == other).mean() >= _EXCHANGED)

    exchanges = []
    for first, second in combinations(sorted(set(expected)), 2):
        if is_called(first, second) and is_called(second, first):
            exchanges.append(f"{terms[first]} and {terms[second]} exchanged")
    return "; ".join(exchanges)


def _is_at_chance(row: Naming) -> bool:
    """Tell whether the accuracy's interval reaches down to chance, and is narrow enough for that to mean something."""
    _, low, high = row.accuracy(is_strict=False)
    chance = 1 / len(row.terms)
    return bool(low <= chance and high < min(chance + 0.35, 1))


def symptom(row: Naming) -> str:
    """Name the pattern, or give "". Answers are held against people's terms, or else the nearest prototypes."""
    if (row.usual == NO_TERM).mean() > 0.5:
        return "most replies give none of the terms"
    expected = row.truth
    if not row.is_known.any() and row.has_prototypes:
        expected = nearest_prototype(row.srgb, row.prototypes)
    has_both = (row.usual != NO_TERM) & (expected != NO_TERM)
    named = row.usual[has_both]
    expected = expected[has_both]
    if len(named) < LEAST_ANSWERS or _commonest(expected)[1] > _MIXED:
        return ""

    term, share = _commonest(named)
    if share >= _NEARLY_ALL:
        extent = "throughout" if share == 1 else "nearly throughout"
        return f"one answer {extent}, “{row.terms[term]}”"
    if row.position is not None:
        place, share = _commonest(row.position[has_both].astype(int))
        if share >= _NEARLY_ALL:
            return f"option {place + 1} of the list, whatever the colour"
    is_grey = np.hypot(*row.prototypes[:, 1:].T) < _GREY_CHROMA
    if is_grey[named].mean() >= _NEARLY_ALL and is_grey[expected].mean() <= _MIXED:
        return "greys only"
    if row.has_prototypes and (change := _changed_image(row, row.srgb[has_both], named)):
        return change
    if exchanges := _exchanged_terms(row.terms, expected, named):
        return exchanges
    return "no better than chance" if _is_at_chance(row) else ""
