"""Measures an encoder's distances around the human thresholds, and then searches for its own contrasts.

The searches run side by side, so that their probes fill batches. A search that lacks a distance raises `Needs`.
Once that distance is measured, the search starts again from its beginning.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import brentq

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite
from encoder_probe.experiments.spatial import SpatialSettings
from encoder_probe.models.encoders.base import Normalisation
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import VAE_READOUT
from encoder_probe.stimuli.spatial.conditions import (
    FACTORS,
    MATCHED_FREQUENCY,
    Condition,
    PatternScene,
    Size,
    conditions,
)
from encoder_probe.store.results import Arrays

Curve = Mapping[float, float]  # distance by contrast, for one pattern

_LEAST_CONTRAST = 1e-5
_EXTRA_PROBES = 3  # for one threshold, at most
_NEAR = 1.5  # a guess needs no probe if a measured contrast is within the square root of this factor
_SLOPES = (0.3, 2)  # the least and the most of log distance on log contrast, for a step beyond what is measured
_MATCHING_RANGE = (0.001, 1)  # of contrasts

_FIRST_PHASE = 0.65  # the share of the passes that are made around the human thresholds


class Needs(Exception):
    """A search needs the distance for a condition at a contrast, which has not been measured yet."""

    def __init__(self, condition: int, contrast: float) -> None:
        self.wanted = (condition, contrast)


def distance_at(curves: Mapping[int, Curve], condition: int, contrast: float) -> float:
    shown = float(np.float32(contrast))
    if shown not in curves[condition]:
        raise Needs(condition, shown)
    return curves[condition][shown]


def matching_contrast(curves: Mapping[int, Curve], condition: int, goal: float) -> float:
    """Search by Brent's method, as published. There may be several roots, and another solver would find other ones."""

    def excess(contrast: float) -> float:
        return distance_at(curves, condition, contrast) - goal

    least, most = _MATCHING_RANGE
    at_least = excess(least)
    at_most = excess(most)
    if at_least * at_most > 0:  # both ends are on the same side of the goal
        return most if at_most < 0 else least
    return brentq(excess, least, most, xtol=1e-5)


def _first_zero(x: Floats, y: Floats) -> float:
    """Guess the first x at which y comes up to 0: between two points, or else along the slope beyond one end."""
    if y.max() >= 0:
        first = int(np.argmax(y >= 0))
        if first > 0:
            return np.interp(0, y[first - 1 : first + 1], x[first - 1 : first + 1])
        end = 0
    else:
        end = -1
    slope, _ = np.polyfit(x, y, 1)
    return x[end] - y[end] / np.clip(slope, *_SLOPES)


def threshold_contrast(
    known: Curve, probes: Mapping[int, Curve], condition: int, criterion: float, most: float
) -> float:
    """Find the contrast at which the distance first comes to `criterion`.

    It is infinite if the distance falls short even at `most`, the highest contrast that can be shown.
    """
    curve = dict(known)
    for probe in range(_EXTRA_PROBES + 1):
        points = np.array(sorted(curve.items())).clip(1e-300)
        log_contrast, log_distance = np.log(points).T
        excess = log_distance - np.log(criterion)
        is_reached = excess.max() >= 0
        if not is_reached and log_contrast[-1] >= np.log(most) - 1e-6:
            return np.inf
        guess = _first_zero(log_contrast, excess)
        highest = max(most, *curve)
        contrast = float(np.exp(np.clip(guess, np.log(_LEAST_CONTRAST), np.log(highest))))
        is_near_a_point = np.abs(log_contrast - guess).min() < np.log(_NEAR) / 2
        if is_near_a_point or probe == _EXTRA_PROBES:
            break
        curve[contrast] = distance_at(probes, condition, contrast)
    return contrast


def _has_threshold(condition: Condition, size: Size) -> bool:
    if condition.test == "matching":
        return False
    if condition.target.kind == "noise":  # a small image has no room for the lowest bands
        return bool(condition.target.draw(size).any())
    return True


def _matching_curves(shown: Sequence[Condition]) -> dict[float, int]:
    """Find the first matching condition at each frequency. All its eight levels share that one's curve."""
    first_at: dict[float, int] = {}
    for place, condition in enumerate(shown):
        if condition.test == "matching":
            first_at.setdefault(condition.x, place)
    return first_at


class _Run:
    """One encoder's measurement. Conditions are known by their places in the list."""

    def __init__(self, embedder: Embedder, settings: SpatialSettings, arrays: Arrays) -> None:
        self._conditions = conditions(settings.spatial.tests)
        self._scene = PatternScene(self._conditions)
        encoder = embedder.encoder
        if not settings.spatial.normalise and encoder.readout != VAE_READOUT:
            encoder = replace(encoder, normalise=Normalisation.of(encoder.size))
        self._embedder = embedder.changed(encoder=encoder, scene=self._scene)
        self._test_of = np.array([condition.test for condition in self._conditions])
        has_threshold = [_has_threshold(condition, encoder.size) for condition in self._conditions]
        self._with_threshold = np.flatnonzero(has_threshold)
        self._curve_at = _matching_curves(self._conditions)
        human = [condition.human for condition in self._conditions]
        self._shown_contrasts = np.outer(human, FACTORS).astype(np.float32)  # condition × factor
        self._found_contrasts = np.full(len(self._conditions), np.nan)  # each condition's threshold or match
        self._reference_points: dict[bytes, torch.Tensor] = {}
        self._arrays = arrays
        arrays.setdefault("chord", np.full(self._shown_contrasts.shape, np.nan))
        arrays.setdefault("probes", np.empty((0, 3)))  # each is a condition, a contrast and its chord

    def _chords(self, condition: NDArray[np.intp], contrast: NDArray[np.floating]) -> Floats:
        """Measure each pattern against its reference. A reference is embedded once, with its first patterns."""
        embedder = self._embedder
        references = self._scene.references(condition)
        keys = [code.tobytes() for code in references]
        new = {key: code for key, code in zip(keys, references, strict=True) if key not in self._reference_points}
        codes = np.vstack([*new.values(), self._scene.codes(condition, contrast)])
        embeddings = embedder.embed(torch.from_numpy(codes).to(embedder.device))
        points = embedder.points(embeddings)
        self._reference_points.update(zip(new, points[: len(new)].clone(), strict=True))
        patterns = zip(points[len(new) :], keys, strict=True)
        on_device = [torch.dist(point, self._reference_points[key]) for point, key in patterns]
        chords = torch.stack(on_device).cpu().numpy()
        if not np.isfinite(chords).all():
            raise NonFinite
        return chords

    def _measure_around_thresholds(self) -> Iterator[float]:
        chord = self._arrays["chord"]
        while True:
            missing = np.argwhere(np.isnan(chord[self._with_threshold]))
            if not len(missing):
                return
            batch = missing[: self._embedder.step]
            condition = self._with_threshold[batch[:, 0]]
            factor = batch[:, 1]
            chord[condition, factor] = self._chords(condition, self._shown_contrasts[condition, factor])
            yield _FIRST_PHASE * float(np.isfinite(chord[self._with_threshold]).mean())

    def _as_distance(self, chord: Floats) -> Floats:
        """Give the angle over π, without the cancellation of arccos near 1. A Euclidean length stays as it is."""
        if self._embedder.encoder.euclidean:
            return chord
        return 2 / np.pi * np.arcsin(np.minimum(chord / 2, 1))

    def _search_match(self, place: int, probes: Mapping[int, Curve]) -> float:
        condition = self._conditions[place]
        goal = distance_at(probes, self._curve_at[MATCHED_FREQUENCY], condition.level)
        return matching_contrast(probes, self._curve_at[condition.x], goal)

    def _search_threshold(self, place: int, probes: Mapping[int, Curve]) -> float:
        """Search for the contrast at which the distance is the geometric mean of all those in the test."""
        condition = self._conditions[place]
        distance = self._as_distance(self._arrays["chord"])
        in_test = distance[self._test_of == condition.test]
        positive = in_test[in_test > 0]
        if not positive.size:
            return np.nan
        criterion = np.exp(np.log(positive).mean())
        known = dict(zip(self._shown_contrasts[place].tolist(), distance[place], strict=True))
        return threshold_contrast(known, probes, place, criterion, condition.most_contrast)

    def _probed_curves(self) -> Mapping[int, Curve]:
        probes = self._arrays["probes"]
        curves: dict[int, dict[float, float]] = defaultdict(dict)
        for (condition, contrast, _), distance in zip(probes, self._as_distance(probes[:, 2]), strict=True):
            curves[int(condition)][float(contrast)] = distance
        return curves

    def _try_searches(self, places: list[int]) -> dict[int, tuple[int, float]]:
        """Run these conditions' searches on the probes so far. Give the probe that each unfinished one needs."""
        probes = self._probed_curves()
        wanted = {}
        for place in places:
            search = self._search_match if self._test_of[place] == "matching" else self._search_threshold
            try:
                self._found_contrasts[place] = search(place, probes)
            except Needs as need:
                wanted[place] = need.wanted
        return wanted

    def _run_searches(self) -> Iterator[float]:
        matching = np.flatnonzero(self._test_of == "matching")
        unfinished = [*self._with_threshold.tolist(), *matching.tolist()]
        total = len(unfinished)
        while unfinished:
            wanted = self._try_searches(unfinished)
            unfinished = list(wanted)
            distinct = np.array(list(dict.fromkeys(wanted.values())))
            for start in range(0, len(distinct), self._embedder.step):
                batch = distinct[start : start + self._embedder.step]
                chords = self._chords(batch[:, 0].astype(int), batch[:, 1])
                measured = np.column_stack([batch, chords])
                self._arrays["probes"] = np.vstack([self._arrays["probes"], measured])
                yield 1 - (1 - _FIRST_PHASE) * len(unfinished) / total

    def steps(self) -> Iterator[float]:
        yield from self._measure_around_thresholds()
        yield from self._run_searches()
        height, width = self._embedder.encoder.size
        distance = self._as_distance(self._arrays["chord"])
        self._arrays |= {"distance": distance, "contrast": self._found_contrasts, "height": height, "width": width}


def measure(embedder: Embedder, settings: SpatialSettings, arrays: Arrays) -> Iterator[float]:
    return _Run(embedder, settings, arrays).steps()
