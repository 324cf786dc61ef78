"""Embeds the images round by round, and stores the lengths between them and the CIELAB that is read from them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, lab_to_srgb, srgb_to_lab
from encoder_probe.experiments.discrimination import LEAST_LEVEL, ROUNDS, DiscriminationSettings, oddity, placing
from encoder_probe.experiments.discrimination.images import Images
from encoder_probe.experiments.discrimination.readout import fit_readout, read_unseen
from encoder_probe.experiments.discrimination.search import nearest_by_color
from encoder_probe.experiments.discrimination.tracks import Levels, references_of
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.scenes import EXAMPLE_SIZE
from encoder_probe.stimuli.views import Shots, placements
from encoder_probe.store.results import Arrays
from encoder_probe.store.schema import stacked

_ROUNDING = 1e-5  # of an embedding's length; two chords that differ by less are tied
_EXAMPLES = 6
_EXAMPLE_SIZE = (72, 72)
_TYPICAL_OBJECTS = 8  # whose mean ΔE00 turns a level into a step
# The keys of the random streams.
_GAMUT_KEY = 6
_SHUFFLING_KEY = 7


def _gamut(seed: int, count: int) -> tuple[Floats, Floats]:
    """Draw count × 3 CIELAB colours from all of sRGB, and count × 3 sRGB backdrops.

    Half of the backdrops are grey and a quarter are tinted. The rest are NaN, which stands for the usual one.
    """
    colors, tints, greys = uniform(stream(seed, _GAMUT_KEY), count, 3, 3).swapaxes(0, 1)
    backdrops = (1.3 * greys[:, :1] - 0.1).clip(0, 1).repeat(3, axis=1)  # some are pure white or black
    backdrops[2::4] = (backdrops[2::4] + tints[2::4]) / 2
    backdrops[3::4] = np.nan
    return srgb_to_lab(colors), backdrops


class _Run:
    """One variation. `arrays` holds the embeddings so far, and the steps of the rounds that are planned."""

    def __init__(self, embedder: Embedder, settings: DiscriminationSettings, variation: str, arrays: Arrays) -> None:
        shared = settings.shared()
        self._embedder = embedder
        self._seed = shared["seed"]
        self._palette = references_of(shared)
        self._images = Images.of(shared, variation)
        self._views = settings.views_of(variation)
        self._arrays = arrays
        self._embeddings = arrays["embeddings"] = list(arrays.get("embeddings", ()))
        if self._images.tests.size:
            typical = self._images.objects[:_TYPICAL_OBJECTS]
            self._levels = Levels(self._images.tracks, lambda lab: self._shown(lab[:, None], typical))

    @property
    def _planned_steps(self) -> list[Floats]:
        """List each planned round's track × view steps, in CIELAB units."""
        return list(self._arrays.get("steps", ()))

    def _shown(self, lab: Floats, objects: NDArray[np.intp]) -> Floats:
        """Give the mean CIELAB that the encoder gets. A baseline gets the colour itself."""
        if self._embedder.encoder.is_baseline:
            return lab + np.zeros((*objects.shape, 1))
        return self._views.shown(lab, objects)

    def _shots(self) -> Shots:
        """List all the images. The colour of one whose round is not yet planned is NaN."""
        images = self._images
        count = len(images.objects)
        lab = np.full((count, 3), np.nan)
        backdrops = np.full((count, 3), np.nan)
        lab[images.references] = images.tracks.references[:, None]
        for tests, steps in zip(images.tests, self._planned_steps, strict=False):
            every_track = np.arange(len(steps))[:, None]
            lab[tests] = images.tracks.lab(every_track, steps)
        if images.searched.size:
            lab[images.searched] = self._palette
        lab[images.gamut], backdrops[images.gamut] = _gamut(self._seed, len(images.gamut))
        return Shots(lab, images.objects, placements(self._seed, count), backdrops)

    def _embedded(self, shots: Shots) -> NDArray[np.floating]:
        embedder = self._embedder
        if embedder.encoder.is_baseline:
            return embedder.embed_finite(lab_to_srgb(shots.lab).clip(0, 1))
        images = self._views.draw(shots, embedder.encoder.size, embedder.device)
        return embedder.finite_on_host(embedder.embed_images(images))

    def _embed_up_to(self, end: int) -> Iterator[float]:
        shots = self._shots()
        while len(self._embeddings) < end:
            start = len(self._embeddings)
            stop = min(start + self._embedder.batch_size, end)
            self._embeddings.extend(self._embedded(shots[start:stop]))
            yield len(self._embeddings) / len(shots.lab)

    def _points_and_colors(self) -> tuple[Floats, Floats]:
        """Give the image × D points so far, and the image × 3 CIELAB that was really shown."""
        shots = self._shots()[: len(self._embeddings)]
        points = self._embedder.points(torch.from_numpy(np.array(self._embeddings))).numpy()
        return points, self._shown(shots.lab, shots.objects)

    def _tie(self, points: Floats) -> float:
        return _ROUNDING * float(np.linalg.norm(points[0]))

    def _test_levels(self, shown_lab: Floats, rounds: int) -> Floats:
        """Give round × track × view: the ΔE00 between an image and its own object in the reference colour."""
        images = self._images
        tests = images.tests[:rounds]
        starts = images.tracks.references[images.tracks.origin][:, None]
        return ciede2000(self._shown(starts, images.objects[tests]), shown_lab[tests])

    def _next_levels(self, rounds: int) -> Floats:
        """Give track × view levels for the next round, when `rounds` are done."""
        images = self._images
        if rounds == 0:
            return placing.survey(self._levels.at_edge, images.tests.shape[2])
        points, shown_lab = self._points_and_colors()
        read_lab = read_unseen(points, shown_lab, images.folds[: len(points)], None)
        to_odd, between = oddity.chords(images, points, rounds)
        by_distance = oddity.by_distance(images, to_odd, between, self._tie(points), rounds)
        by_readout = oddity.by_readout(images, read_lab, rounds)
        levels = self._test_levels(shown_lab, rounds)
        return placing.near_thresholds(levels, [by_distance[..., 0], by_readout[..., 0]], self._levels.at_edge)

    def _plan_next_round(self) -> None:
        rounds = len(self._planned_steps)
        levels = self._next_levels(rounds).clip(LEAST_LEVEL)
        levels = placing.shuffled(levels, self._seed, rounds)
        steps = np.array([self._levels.step(track, of_track) for track, of_track in enumerate(levels)])
        self._arrays["steps"] = np.array([*self._planned_steps, steps])

    def _run_rounds(self) -> Iterator[float]:
        for round_number, tests in enumerate(self._images.tests):
            if len(self._planned_steps) == round_number:  # a resumed run may have planned it already
                with threadpool_limits(1, "blas"):  # more threads would keep spinning, and slow the model
                    self._plan_next_round()
            yield from self._embed_up_to(tests.max() + 1)

    def embed_all(self) -> Iterator[float]:
        if self._images.tests.size:
            yield from self._run_rounds()
        yield from self._embed_up_to(len(self._images.objects))

    def _trial_arrays(self, points: Floats, shown_lab: Floats) -> dict[str, Any]:
        images = self._images
        used = slice(images.in_trials)
        to_odd, between = oddity.chords(images, points)
        # The control gives the images to other colours at random. Only a leak could take it above chance.
        order = np.argsort(uniform(stream(self._seed, _SHUFFLING_KEY), images.in_trials))
        return {
            "test_level": self._test_levels(shown_lab, ROUNDS).ravel(),
            "test_chord": to_odd.astype(np.float32),
            "reference_chord": between.astype(np.float32),
            "read_lab": read_unseen(points[used], shown_lab[used], images.folds[used], images.objects[used]),
            "shuffled_lab": read_unseen(points[order], shown_lab[used], images.folds[used], None),
            "edge_level": self._levels.at_edge,
        }

    def _readout_and_search_arrays(self, points: Floats, shown_lab: Floats) -> dict[str, Any]:
        """Fit the readout to the whole gamut and to the palette, and search with it."""
        images = self._images
        used = slice(images.in_trials, None)
        readout = fit_readout(points[used], shown_lab[used], images.objects[used])
        read_lab = np.full_like(shown_lab, np.nan)
        read_lab[used] = read_unseen(points[used], shown_lab[used], images.folds[used], images.objects[used])
        error = ciede2000(shown_lab[images.gamut], read_lab[images.gamut]).mean()
        measured = {"lab_weights": readout.weights.astype(np.float32), "lab_bias": readout.bias, "readout_error": error}
        if images.searched.size:
            by_distance = nearest_by_color(points[images.searched])
            by_readout = nearest_by_color(read_lab[images.searched])
            measured["nearest"] = np.array([by_distance, by_readout], np.float32)
            as_drawn = self._views.shown(self._palette, images.objects[images.searched])
            measured["shown_lab"] = as_drawn.mean(axis=0)
        return measured

    def _examples(self) -> NDArray[np.uint8]:
        """Draw the first views, in the references' colours in turn."""
        first = self._shots()[:_EXAMPLES]
        objects = np.arange(_EXAMPLES) % (self._images.pictures or _EXAMPLES)
        lab = np.resize(self._palette, (_EXAMPLES, 3))
        usual_backdrops = np.full_like(first.backdrops, np.nan)
        shots = Shots(lab, objects, first.placements, usual_backdrops)
        images = self._views.draw(shots, EXAMPLE_SIZE, torch.device("cpu"))
        small = torch.nn.functional.interpolate(images, _EXAMPLE_SIZE, mode="area")
        return (255 * small).round().byte().permute(0, 2, 3, 1).numpy()

    def result(self) -> dict[str, Any]:
        points, shown_lab = self._points_and_colors()
        measured = {"tie": self._tie(points), "example": self._examples()}
        measured |= self._readout_and_search_arrays(points, shown_lab)
        if self._images.tests.size:
            measured |= self._trial_arrays(points, shown_lab)
        return measured


def _joined_variations(arrays: Arrays, variations: list[str]) -> Arrays:
    """Stack the arrays that are named VARIATION/NAME along a new first axis, under each NAME."""
    prefix = f"{variations[0]}/"
    names = [key.removeprefix(prefix) for key in arrays if key.startswith(prefix)]
    joined = {}
    for name in names:
        joined[name] = stacked([np.asarray(arrays[f"{variation}/{name}"]) for variation in variations])
    return joined


def measure(embedder: Embedder, settings: DiscriminationSettings, arrays: Arrays) -> Iterator[float]:
    variations = settings.discrimination.chosen
    for place, variation in enumerate(variations):
        if f"{variation}/tie" in arrays:  # it was finished before an interruption
            continue
        run = _Run(embedder, settings, variation, arrays)
        for share in run.embed_all():
            yield (place + share) / len(variations)
        with threadpool_limits(1, "blas"):
            measured = {f"{variation}/{name}": values for name, values in run.result().items()}
        arrays |= {"embeddings": [], "steps": [], **measured}
        yield (place + 1) / len(variations)

    joined = _joined_variations(arrays, variations)
    arrays.clear()
    arrays |= joined
