"""Measures an encoder's distances around the human thresholds, and then searches for its own contrasts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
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
from encoder_probe.stimuli.spatial.conditions import FACTORS, MATCHED_FREQUENCY, PatternScene, conditions
from encoder_probe.store.results import Arrays

Curve = Mapping[float, float]  # distance by contrast, for one pattern

_LEAST_CONTRAST = 1e-5
_EXTRA_PROBES = 3
_NEAR = 1.5
_SLOPES = (0.3, 2)  # of log distance on log contrast, for a step beyond what is known

_FIRST_PHASE = 0.65  # of the passes


class Needs(Exception):
    """The distance for a condition at a contrast."""

    def __init__(self, condition: int, contrast: float) -> None:
        self.wanted = (condition, contrast)


def distance_at(curves: Mapping[int, Curve], condition: int, contrast: float) -> float:
    if (shown := float(np.float32(contrast))) not in curves[condition]:
        raise Needs(condition, shown)
    return curves[condition][shown]


def matching_contrast(curves: Mapping[int, Curve], condition: int, goal: float) -> float:
    """Search by Brent's method, as published. There may be several roots, and another solver would find other ones."""
    low, high = (distance_at(curves, condition, end) - goal for end in (0.001, 1))
    if low * high > 0:
        return 1 if high < 0 else 0.001
    return brentq(lambda contrast: distance_at(curves, condition, contrast) - goal, 0.001, 1, xtol=1e-5)


def threshold_contrast(
    known: Curve, probes: Mapping[int, Curve], condition: int, criterion: float, most: float
) -> float:
    """Find where the distance first comes to `criterion`. Infinite if it has not at the `most` that can be shown."""
    points = dict(known)
    for probe in range(_EXTRA_PROBES + 1):
        x, y = np.log(np.array(sorted(points.items())).clip(1e-300)).T - [[0], [np.log(criterion)]]
        place = int(np.argmax(y >= 0)) if y.max() >= 0 else len(x)
        if 0 < place < len(x):
            guess = np.interp(0, y[place - 1 : place + 1], x[place - 1 : place + 1])
        else:
            end = 0 if place == 0 else -1
            if x[end] >= np.log(most) - 1e-6 and end:
                return np.inf
            guess = x[end] - y[end] / np.clip(np.polyfit(x, y, 1)[0], *_SLOPES)
        contrast = float(np.exp(np.clip(guess, np.log(_LEAST_CONTRAST), np.log(max(most, *points)))))
        if probe == _EXTRA_PROBES or np.abs(x - guess).min() < np.log(_NEAR) / 2:
            break
        points[contrast] = distance_at(probes, condition, contrast)
    return contrast


class _Run:
    def __init__(self, embedder: Embedder, settings: SpatialSettings, arrays: Arrays) -> None:
        self._conditions = conditions(settings.spatial.tests)
        self._scene = PatternScene(self._conditions)
        encoder = embedder.encoder
        if not settings.spatial.normalise and encoder.readout != VAE_READOUT:
            encoder = replace(encoder, normalise=Normalisation.of(encoder.size))
        self.embedder = embedder.changed(encoder=encoder, scene=self._scene)
        # A small image has no room for the lowest bands of noise.
        self._shown = np.flatnonzero([
            each.test != "matching" and (each.target.kind != "noise" or bool(each.target.draw(encoder.size).any()))
            for each in self._conditions
        ])  # fmt: skip
        self._contrasts = np.outer([each.human for each in self._conditions], FACTORS).astype(np.float32)
        self._references: dict[bytes, torch.Tensor] = {}
        self._found = np.full(len(self._conditions), np.nan)
        self.arrays = arrays
        arrays.setdefault("chord", np.full(self._contrasts.shape, np.nan))
        arrays.setdefault("probes", np.empty((0, 3)))  # each is a condition, a contrast and its chord

    def _chords(self, condition: NDArray[np.intp], contrast: NDArray[np.floating]) -> Floats:
        embedder = self.embedder
        references = self._scene.references(condition)
        new = {each.tobytes(): each for each in references if each.tobytes() not in self._references}
        shown = np.vstack([*new.values(), self._scene.codes(condition, contrast)])
        points = embedder.points(embedder.embed(torch.from_numpy(shown).to(embedder.device)))
        self._references |= dict(zip(new, points[: len(new)].clone(), strict=True))
        chords = [
            torch.dist(point, self._references[each.tobytes()])
            for point, each in zip(points[len(new) :], references, strict=True)
        ]
        if not np.isfinite(found := torch.stack(chords).cpu().numpy()).all():
            raise NonFinite
        return found

    def _measure_around_thresholds(self) -> Iterator[float]:
        chord = self.arrays["chord"]
        while len(left := np.argwhere(np.isnan(chord[self._shown]))[: self.embedder.step]):
            condition = self._shown[left[:, 0]]
            factor = left[:, 1]
            chord[condition, factor] = self._chords(condition, self._contrasts[condition, factor])
            yield _FIRST_PHASE * float(np.isfinite(chord[self._shown]).mean())

    def _as_distance(self, chord: Floats) -> Floats:
        """Give the angle over π, without the cancellation of arccos near 1."""
        return chord if self.embedder.encoder.euclidean else 2 / np.pi * np.arcsin(np.minimum(chord / 2, 1))

    def _search(self, place: int, probes: dict[int, dict[float, float]]) -> float:
        own = self._conditions[place]
        same_test = [each.test == self._conditions[place].test for each in self._conditions]
        if own.test == "matching":  # a frequency's eight levels share one curve
            first = {self._conditions[at].x: at for at in np.flatnonzero(same_test)[::-1].tolist()}
            goal = distance_at(probes, first[MATCHED_FREQUENCY], own.level)
            return matching_contrast(probes, first[own.x], goal)
        distance = self._as_distance(self.arrays["chord"])
        if not (seen := distance[same_test][distance[same_test] > 0]).size:
            return np.nan
        known = dict(zip(self._contrasts[place].tolist(), distance[place], strict=True))
        return threshold_contrast(known, probes, place, np.exp(np.log(seen).mean()), own.most_contrast)

    def _run_searches(self) -> Iterator[float]:
        left = [*self._shown.tolist(), *(at for at, each in enumerate(self._conditions) if each.test == "matching")]
        total = len(left)
        while left:
            probes: dict[int, dict[float, float]] = defaultdict(dict)
            for (condition, contrast, _), distance in zip(
                self.arrays["probes"], self._as_distance(self.arrays["probes"][:, 2]), strict=True
            ):
                probes[int(condition)][float(contrast)] = distance
            wanted = {}
            for place in left:
                try:
                    self._found[place] = self._search(place, probes)
                except Needs as need:
                    wanted[place] = need.wanted
            left = list(wanted)
            distinct = np.array(list(dict.fromkeys(wanted.values())))
            for start in range(0, len(distinct), self.embedder.step):
                some = distinct[start : start + self.embedder.step]
                measured = np.column_stack([some, self._chords(some[:, 0].astype(int), some[:, 1])])
                self.arrays["probes"] = np.vstack([self.arrays["probes"], measured])
                yield 1 - (1 - _FIRST_PHASE) * len(left) / total

    def steps(self) -> Iterator[float]:
        yield from self._measure_around_thresholds()
        yield from self._run_searches()
        height, width = self.embedder.encoder.size
        distance = self._as_distance(self.arrays["chord"])
        self.arrays |= {"distance": distance, "contrast": self._found, "height": height, "width": width}


def measure(embedder: Embedder, settings: SpatialSettings, arrays: Arrays) -> Iterator[float]:
    return _Run(embedder, settings, arrays).steps()
