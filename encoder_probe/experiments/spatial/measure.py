"""Measures an encoder's distances around the human thresholds, and then searches for its own contrasts."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite
from encoder_probe.experiments.encoder_base.measurement import Measurement
from encoder_probe.experiments.spatial import searches
from encoder_probe.experiments.spatial.config import SpatialSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import VAE_READOUT
from encoder_probe.stimuli.spatial.conditions import FACTORS, MATCHED_FREQUENCY, conditions
from encoder_probe.stimuli.spatial.display import PatternScene
from encoder_probe.store.result import Arrays

_FIRST_PHASE = 0.65  # of the passes


class SpatialMeasurement(Measurement):
    def __init__(self, spec: ModelSpec, encoder: Encoder, settings: SpatialSettings) -> None:
        self._conditions = conditions(settings.spatial.tests)
        self._scene = PatternScene(self._conditions)
        super().__init__(spec, encoder, settings, self._scene)
        # Only now, so that the model has the identity that it has in the other stages.
        if not settings.spatial.normalise and encoder.readout != VAE_READOUT:
            encoder.normalise = Normalisation.of(encoder.size).to(self.embedder.device)
        # A small image has no room for the lowest bands of noise.
        self._shown = np.flatnonzero([
            each.test != "matching" and (each.target.kind != "noise" or bool(each.target.draw(encoder.size).any()))
            for each in self._conditions
        ])  # fmt: skip
        self._contrasts = np.outer([each.human for each in self._conditions], FACTORS).astype(np.float32)
        self._references: dict[bytes, torch.Tensor] = {}
        self._found = np.full(len(self._conditions), np.nan)
        # A probe is a condition, a contrast and its chord.
        self.arrays = {"chord": np.full(self._contrasts.shape, np.nan), "probes": np.empty((0, 3))}

    def _chords(self, condition: NDArray[np.intp], contrast: NDArray[np.floating]) -> Floats:
        embedder, references = self.embedder, self._scene.references(condition)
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
            condition, factor = self._shown[left[:, 0]], left[:, 1]
            chord[condition, factor] = self._chords(condition, self._contrasts[condition, factor])
            yield _FIRST_PHASE * float(np.isfinite(chord[self._shown]).mean())

    def _as_distance(self, chord: Floats) -> Floats:
        """The angle over π, without the cancellation of arccos near 1."""
        return chord if self.embedder.encoder.euclidean else 2 / np.pi * np.arcsin(np.minimum(chord / 2, 1))

    def _search(self, place: int, probes: dict[int, dict[float, float]]) -> float:
        own, same_test = (
            self._conditions[place],
            [each.test == self._conditions[place].test for each in self._conditions],
        )
        if own.test == "matching":  # a frequency's eight levels share one curve
            first = {self._conditions[at].x: at for at in np.flatnonzero(same_test)[::-1].tolist()}
            goal = searches.distance_at(probes, first[MATCHED_FREQUENCY], own.level)
            return searches.matching_contrast(probes, first[own.x], goal)
        distance = self._as_distance(self.arrays["chord"])
        if not (seen := distance[same_test][distance[same_test] > 0]).size:
            return np.nan
        known = dict(zip(self._contrasts[place].tolist(), distance[place], strict=True))
        return searches.threshold_contrast(known, probes, place, np.exp(np.log(seen).mean()), own.most_contrast)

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
                except searches.Needs as need:
                    wanted[place] = need.wanted
            left, distinct = list(wanted), np.array(list(dict.fromkeys(wanted.values())))
            for start in range(0, len(distinct), self.embedder.step):
                some = distinct[start : start + self.embedder.step]
                measured = np.column_stack([some, self._chords(some[:, 0].astype(int), some[:, 1])])
                self.arrays["probes"] = np.vstack([self.arrays["probes"], measured])
                yield 1 - (1 - _FIRST_PHASE) * len(left) / total

    def measure(self) -> Iterator[float]:
        yield from self._measure_around_thresholds()
        yield from self._run_searches()

    def final_arrays(self) -> Arrays:
        shown = {"height": np.array(self.embedder.encoder.size[0]), "width": np.array(self.embedder.encoder.size[1])}
        return {"distance": self._as_distance(self.arrays["chord"]), "contrast": self._found, **shown}


start = SpatialMeasurement
