"""Embeds each colour in every view, places the next levels where the thresholds seem to be, and scores the trials."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from encoder_probe.color.spaces import Floats, lab_to_srgb
from encoder_probe.experiments.discrimination import (
    DECISIONS,
    LEAST_LEVEL,
    RUNGS,
    SCHEMA,
    SENSES,
    DiscriminationSettings,
)
from encoder_probe.experiments.discrimination.oddity import (
    CHANCE,
    CRITERION,
    Tally,
    crossing,
    retrieval,
    tally,
    threshold_interval,
    top1_interval,
)
from encoder_probe.experiments.discrimination.readout import PENALTIES, USUAL_PENALTY, fit_readout
from encoder_probe.experiments.discrimination.tracks import Levels, Tracks, cell_labels, directions_of, references_of
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.scenes import EXAMPLE_SIZE
from encoder_probe.stimuli.views import Views
from encoder_probe.store.results import Arrays

LEVELS = np.geomspace(LEAST_LEVEL, 160, 113)  # in ΔE00, at which the trials are counted
_PLANNING = LEVELS[::4]
_FIRST_LEVEL = 4.0  # in ΔE00, after the track's end
_NEAR = 1.1  # a level this close to a measured one, as a ratio, tells nothing new
_LEAST_ROOM = 1.0  # in ΔE00; a track with less is left out of the overall threshold, for every encoder
_ROUNDING = 1e-5  # of an embedding's length
_LAB_ROUNDING = 1e-3
_EXAMPLES = 6
_EXAMPLE_SIZE = (72, 72)

Case = tuple[Floats, NDArray[np.intp], float]  # colour × view × D points, the views that are tested, and a tie's width


class _Run:
    """One variation. Its colours are the references, and then the `planned` rows of a track and a step."""

    def __init__(self, embedder: Embedder, tracks: Tracks, views: Views, count: int, arrays: Arrays) -> None:
        self._embedder = embedder
        self._tracks = tracks
        self._views = views
        self._count = count
        self._arrays = arrays
        self._levels = Levels(tracks, (lambda lab: lab[..., None, :]) if embedder.scene.is_flat else views.shown)
        self._embeddings = arrays["embeddings"] = list(arrays.get("embeddings", ()))
        # Each row is a round, a track and a step. They are one array, so that a checkpoint never has half a round.
        arrays.setdefault("planned", np.array([(1, track, end) for track, end in enumerate(tracks.length) if end > 0]))

    @property
    def _planned(self) -> Floats:
        return np.reshape(self._arrays["planned"], (-1, 3))

    def _lab(self) -> Floats:
        _, track, step = self._planned.T
        return np.vstack([self._tracks.references, self._tracks.lab(track.astype(int), step)])

    def _embed(self) -> Iterator[float]:
        lab = self._lab()
        colors = lab_to_srgb(lab).clip(0, 1) if self._embedder.scene.is_flat else self._views.codes(lab)
        codes = np.column_stack([colors.repeat(self._count, axis=0), np.tile(np.arange(self._count), len(lab))])
        most = self._count * (len(self._tracks.references) + RUNGS * len(self._tracks.length))
        while len(batch := codes[len(self._embeddings) :][: self._embedder.step]):
            self._embeddings.extend(self._embedder.embed_finite(batch))
            yield len(self._embeddings) / most

    def _points(self) -> Floats:
        """Give colour × view × D."""
        points = self._embedder.points(torch.from_numpy(np.array(self._embeddings))).numpy()
        return points.reshape(-1, self._count, points.shape[1])

    def _cases(self, points: Floats, *, is_final: bool) -> dict[str, list[Case]]:
        """List each decision's points. The linear one reads half of the views by a readout fitted to the others."""
        every = np.arange(self._count)
        splits = [every % 2 == 0, every < self._count // 2] if is_final else [every % 2 == 0]
        linear: list[Case] = []
        for is_tested in (half for split in splits for half in (split, ~split)):
            readout = fit_readout(points[:, ~is_tested], self._lab(), PENALTIES if is_final else USUAL_PENALTY)
            linear.append((readout(points), every[is_tested], _LAB_ROUNDING))
        tie = _ROUNDING * float(np.linalg.norm(points[: len(self._tracks.references)], axis=-1).max())
        return {"distance": [(points, every, tie)], "linear": linear}

    def _measured(self, track: int) -> tuple[NDArray[np.intp], Floats]:
        """Give a track's colours and their steps, from its reference outwards."""
        (rows,) = np.nonzero(self._planned[:, 1] == track)
        rows = rows[np.argsort(self._planned[rows, 2])]
        return np.append(self._tracks.origin[track], len(self._tracks.references) + rows), np.append(
            0, self._planned[rows, 2]
        )

    def _tally(self, cases: Sequence[Case], track: int, at: Floats) -> Tally:
        colors, steps = self._measured(track)
        if len(steps) == 1:  # it has no room, so every level shows the reference
            colors, steps = colors.repeat(2), np.array([0.0, 1])
        first, *others = (tally(points[colors], steps, at, views, tie) for points, views, tie in cases)
        return sum(others, first)

    def _next_step(self, cases: Mapping[str, Sequence[Case]], track: int, number: int) -> float | None:
        """Choose a level at one decision's threshold, in turns, unless both are measured already or out of reach."""
        known = self._levels.level(track, self._measured(track)[1][1:])
        levels = np.minimum(_PLANNING, self._levels.most[track])
        for decision in DECISIONS[:: 1 if number % 2 else -1] if len(known) else ():
            wanted = crossing(levels, self._tally(cases[decision], track, self._levels.step(track, levels)).accuracy)
            if LEVELS[0] < wanted < np.inf and np.abs(np.log(wanted / known.clip(1e-9))).min() > np.log(_NEAR):
                return float(self._levels.step(track, wanted))
        return None

    def _plan(self, number: int) -> None:
        steps: dict[int, float | None] = {}
        if number == 2:
            for track, most in enumerate(self._levels.most):
                steps[track] = float(self._levels.step(track, min(_FIRST_LEVEL, most / 3)))
        else:
            cases = self._cases(self._points(), is_final=False)
            steps = {track: self._next_step(cases, track, number) for track in range(len(self._tracks.length))}
        new = [(number, track, step) for track, step in steps.items() if step]
        self._arrays["planned"] = np.vstack([self._planned, np.reshape(new, (-1, 3))])

    def steps(self) -> Iterator[float]:
        yield from self._embed()
        for number in range(int(self._planned[:, 0].max(initial=1)) + 1, RUNGS + 1):
            with threadpool_limits(1, "blas"):  # more would spin on, and slow the model
                self._plan(number)
            yield from self._embed()

    def _of_track(self, cases: Sequence[Case], track: int) -> tuple[dict[str, Any], Tally]:
        """Give one decision's values on a track, and its trials at all of LEVELS."""
        levels = np.minimum(LEVELS, self._levels.most[track])
        curve = self._tally(cases, track, self._levels.step(track, levels))
        steps = self._measured(track)[1][1:]
        accuracy = self._tally(cases, track, steps).accuracy
        best = accuracy.max(initial=CHANCE if len(steps) == 0 else 0)
        # Only a level that was shown can make a threshold reached.
        found = threshold_interval(levels, curve.accuracy, curve.without) if best >= CRITERION else np.full(3, np.nan)
        values = dict(zip(("threshold", "threshold_low", "threshold_high"), found, strict=True))
        return values | {"reached": np.isfinite(found[0]), "best_accuracy": best, "accuracy": _padded(accuracy)}, curve

    def _of_decision(self, cases: Sequence[Case], has_palette: bool) -> dict[str, Any]:
        values, curves = zip(*(self._of_track(cases, track) for track in range(len(self._tracks.length))), strict=True)
        found = {name: self._tracks.by_cell(np.array([each[name] for each in values])) for name in values[0]}
        first, *others = list(compress(curves, self._levels.most >= _LEAST_ROOM)) or curves
        overall = sum(others, first)
        found |= {"overall_accuracy": overall.accuracy, "overall_accuracy_without": overall.without}
        found |= _with_ends("overall_threshold", threshold_interval(LEVELS, overall.accuracy, overall.without))
        if has_palette:
            palette = self._tracks.of_cell
            counts, searches = zip(*(retrieval(each[palette], views, tie) for each, views, tie in cases), strict=True)
            found["confusion"] = np.sum(counts, axis=0) / np.sum(counts, axis=(0, 2))[:, None]
            found |= _with_ends("top1", top1_interval(sum(searches[1:], searches[0]), len(palette)))
        return found

    def _shuffled_accuracy(self, points: Floats) -> float:
        """Run the linear decision again, with each view's images given to other colours at random."""
        order = np.argsort(uniform(stream(0), *points.shape[:2]), axis=0)
        cases = self._cases(np.take_along_axis(points, order[..., None], axis=0), is_final=False)["linear"]
        tracks = range(len(self._tracks.length))
        return float(
            np.concatenate([self._tally(cases, each, self._measured(each)[1][1:]).accuracy for each in tracks]).mean()
        )

    def result(self, *, has_palette: bool) -> dict[str, Any]:
        """Give the variation's arrays. Those of a track are … × cell × direction, with lighter and darker last."""
        points = self._points()
        by_decision = [self._of_decision(cases, has_palette) for cases in self._cases(points, is_final=True).values()]
        levels = [self._levels.level(track, self._measured(track)[1][1:]) for track in range(len(self._tracks.length))]
        readout = fit_readout(points, self._lab())
        return {name: np.array([each[name] for each in by_decision]) for name in by_decision[0]} | {
            "level": self._tracks.by_cell(np.array(list(map(_padded, levels)))),
            "max_level": self._tracks.by_cell(self._levels.most),
            "shuffled_accuracy": self._shuffled_accuracy(points),
            "lab_weights": readout.weights,
            "lab_bias": readout.bias,
        }


def _padded(by_rung: Floats) -> Floats:
    return np.pad(by_rung, (0, RUNGS - len(by_rung)), constant_values=np.nan)


def _with_ends(name: str, values: Floats) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def _examples(views: Views, references: Floats) -> NDArray[np.uint8]:
    """Draw the first views, in the references' colours in turn."""
    codes = np.column_stack([views.codes(np.resize(references, (_EXAMPLES, 3))), np.arange(_EXAMPLES)])
    images = views(torch.from_numpy(codes).float(), EXAMPLE_SIZE)
    small = torch.nn.functional.interpolate(images, _EXAMPLE_SIZE, mode="area")
    return (255 * small).round().byte().permute(0, 2, 3, 1).numpy()


def _as_in_the_cube(name: str, values: NDArray[Any], cells: Sequence[int]) -> Arrays:
    """Unfold the cells of a track's variable, and set lighter and darker apart."""
    if f"lightness_{name}" not in SCHEMA.own:
        return {name: values}
    axis = SCHEMA.own[name].dims.index("chroma") - 1
    parts = np.split(values, [-len(SENSES)], axis + 1)
    shaped = (each.reshape(*each.shape[:axis], *cells, *each.shape[axis + 1 :]) for each in parts)
    return dict(zip((name, f"lightness_{name}"), shaped, strict=True))


def measure(embedder: Embedder, settings: DiscriminationSettings, arrays: Arrays) -> Iterator[float]:
    shared = settings.shared()
    tracks = Tracks.of(shared)
    references = references_of(shared)
    variations = shared["variations"]
    has_palette = len(shared["references"] or ()) > 1
    for place, variation in enumerate(variations):
        if f"{variation}/threshold" in arrays:
            continue
        views = settings.views_of(variation)
        own = embedder if embedder.encoder.is_baseline else embedder.changed(scene=views)
        run = _Run(own, tracks, views, shared["views"], arrays)
        for share in run.steps():
            yield (place + share) / len(variations)
        with threadpool_limits(1, "blas"):
            found = run.result(has_palette=has_palette) | {"example": _examples(views, references)}
        if has_palette:
            found["shown_lab"] = views.shown(references).mean(axis=1)
        arrays |= {"embeddings": [], **{f"{variation}/{name}": each for name, each in found.items()}}
        del arrays["planned"]
        yield (place + 1) / len(variations)

    labels = cell_labels(shared)
    cells = [len(each) for each in labels.values()]
    labels |= {"variation": variations, "decision": list(DECISIONS), "sense": list(SENSES)}
    final = {"direction": directions_of(shared), "delta_e": LEVELS, "reference_lab": references.reshape(*cells, 3)}
    if has_palette:
        labels |= dict.fromkeys(("color", "retrieved"), labels["reference"])
        final["color_lab"] = references
    for name in (key.partition("/")[2] for key in arrays if key.startswith(f"{variations[0]}/")):
        final |= _as_in_the_cube(name, np.array([arrays[f"{each}/{name}"] for each in variations]), cells)
    arrays.clear()
    arrays |= final | {name: np.array(each) for name, each in labels.items()}
