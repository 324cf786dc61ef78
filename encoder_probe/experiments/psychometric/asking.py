"""Runs a study's staircases side by side. The public functions here are the stage's `Questions`, and its baselines."""

import io
import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.psychometric import Design, PsychometricSettings
from encoder_probe.experiments.psychometric.tracks import (
    MIRROR,
    SPOKEN,
    Method,
    Track,
    all_trials,
    answered_trials,
    question_id,
    rungs_asked,
    staircase_after,
    tracks_of,
)
from encoder_probe.models.vlm.asker import Asker
from encoder_probe.models.vlm.options import AskOptions, GenerationOptions
from encoder_probe.monitor import Monitor
from encoder_probe.stages.vlm import Assignment, VlmJob
from encoder_probe.stimuli.discs import PROMPTS, SIDES, question
from encoder_probe.stimuli.question import Question, choice_reply
from encoder_probe.store.replies import Wanted, all_replies, first_of, read_failures, replies_file, replies_of
from encoder_probe.store.results import Arrays, array_hash, read_arrays, save_arrays
from encoder_probe.store.schema import Schema
from encoder_probe.store.study import Store, slug

if TYPE_CHECKING:
    import xarray as xr


def run_staircases(design: Design, method: Method, asker: Asker, progress: Callable[[float], None]) -> None:
    """Ask a pair of trials of each track at a time. Levels depend on earlier pairs alone, so resuming changes none."""
    rungs = rungs_asked(asker.replies)

    def unasked(track: Track, first: int) -> Iterator[Question]:
        """Give the questions that have no reply, of the pair of trials that begins at `first`."""
        pair = (track.name, first // 2)
        if pair not in rungs:
            earlier = list(answered_trials(track, method, asker.replies, rungs, range(first)))
            rungs[pair] = staircase_after(track, earlier).next_rung()
        numbers = range(first, min(first + 2, design.trials))
        for number, view in product(numbers, method.views):
            name = question_id(track, number, rungs[pair], view)
            if name in asker.replies:
                continue
            image = track.image(number, rungs[pair], track.side(number))
            if view == "mirror":
                image = image[:, ::-1]
            yield question(name, image, design.task)

    def show_progress(first: int, share: float) -> None:
        progress(min(1, (first + 2 * share) / design.trials))

    for first in range(0, design.trials, 2):
        questions: list[Question] = []
        for track in tracks_of(design).values():
            questions += unasked(track, first)
        if questions:
            asker.ask(questions, partial(show_progress, first))


def _design(store: Store) -> Design:
    return Design.parse(store.settings())


def _trials_remaining(store: Store, label: str, method: Method) -> int:
    design = _design(store)
    replies = replies_of(store, label, "mirror" if method is MIRROR else "replies")
    return sum(design.trials - len(trials) for trials in all_trials(design, method, replies).values())


def _trace_file(store: Store, label: str) -> Path:
    return store.folder("trace") / f"{slug(label)}.npz"


def _read_trace(store: Store, label: str) -> Arrays:
    saved = read_arrays(_trace_file(store, label))
    return saved[0] if saved else {}


def _untraced(store: Store, label: str) -> list[str]:
    traced = _read_trace(store, label)
    return [name for name in tracks_of(_design(store)) if f"{name} right" not in traced]


def check(store: Store, settings: PsychometricSettings) -> None:
    tracks_of(Design.parse(settings.shared()))  # refuses a reference outside the gamut
    for name in store.layout.folders:
        store.check_free(name)
    if not store.settings() and all_replies(store):
        raise ProbeError(f"{store.out} has replies from unknown settings. Choose another out.")


def prepare(store: Store, settings: PsychometricSettings) -> None:
    """Write nothing, since each image is drawn when it is asked."""


def stimuli_hash(store: Store) -> str:
    design = _design(store)
    tracks = list(tracks_of(design).values())
    prompt = list(PROMPTS[design.task].encode())
    sample = tracks[0].image(0, 0, "left")[::7, ::7]
    return array_hash(sample, prompt, *(track.ladder.discs for track in tracks))


def assign(job: VlmJob[PsychometricSettings]) -> Assignment:
    selection = job.settings.selection() if job.model.backend == "hf" else {}  # only a local model can be traced
    return Assignment(Wanted(selection))


def announce(job: VlmJob[PsychometricSettings], assignment: Assignment) -> None:
    store = job.store
    label = job.model.label
    design = _design(store)
    work = f"{_trials_remaining(store, label, SPOKEN)} requests to make, "
    work += f"of {len(tracks_of(design))} thresholds × {design.trials} trials"
    if job.model.backend == "hf":
        passes = 2 * _trials_remaining(store, label, MIRROR)
        if job.settings.psychometric.trace:
            passes += len(_untraced(store, label)) * (2 * design.trials + 3)
        work += f", and {passes} more forward passes"
    notice(f"{label}: {work}.")


def tally(store: Store, label: str, wanted: Wanted) -> tuple[int, int]:
    design = _design(store)
    total = len(tracks_of(design)) * design.trials
    return total - _trials_remaining(store, label, SPOKEN), total


def is_complete(store: Store, label: str, wanted: Wanted) -> bool:
    if _trials_remaining(store, label, SPOKEN):
        return False
    first = first_of(replies_of(store, label))
    is_local = first is not None and bool(first.identity)
    if not is_local:  # only a local model has a mirror and a trace
        return True
    if _trials_remaining(store, label, MIRROR):
        return False
    wants_trace = bool(wanted.selection)
    return not (wants_trace and _untraced(store, label))


def _run_trace(store: Store, label: str, spoken: Asker, options: AskOptions, monitor: Monitor) -> None:
    from encoder_probe.experiments.psychometric.trace import Tracer
    from encoder_probe.models.vlm.hf_backend import HfBackend

    design = _design(store)
    backend = HfBackend(spoken.load(needs_images=True), options)
    spoken.check_identity(**backend.identity)
    store.folder("trace").mkdir(exist_ok=True)
    arrays = _read_trace(store, label)
    untraced = _untraced(store, label)
    for place, name in enumerate(untraced):
        progress = monitor.part(name, place, len(untraced)).progress
        right, shuffled = Tracer(backend).trace(tracks_of(design)[name], design.trials, progress)
        arrays[f"{name} right"] = right
        arrays[f"{name} shuffled"] = shuffled
        save_arrays(_trace_file(store, label), arrays)


def ask(job: VlmJob[PsychometricSettings], assignment: Assignment, monitor: Monitor) -> None:
    store = job.store
    spoken = job.asker
    run_staircases(_design(store), SPOKEN, spoken, monitor.progress)
    if job.model.backend != "hf":
        return
    by_options = job.settings.model_copy(update={"generation": GenerationOptions(mode="options")})
    mirror = Asker(job.model, by_options, replies_file(store, job.model.label, "mirror"), hashes=store.hashes)
    # The two askers share one loaded model, and check it against the identity in the first spoken reply.
    mirror.load = spoken.load
    mirror.first = spoken.first
    run_staircases(_design(store), MIRROR, mirror, monitor.progress)
    if job.settings.psychometric.trace:
        _run_trace(store, job.model.label, spoken, by_options, monitor)


def collect(store: Store, schema: Schema) -> "xr.Dataset | None":
    from encoder_probe.experiments.psychometric.cube import Finished, build_cube
    from encoder_probe.store.cubes import previous_cube

    rows = {}
    for label, spoken in all_replies(store).items():
        if _trials_remaining(store, label, SPOKEN):
            continue
        mirror = {} if _trials_remaining(store, label, MIRROR) else replies_of(store, label, "mirror")
        trace = {} if _untraced(store, label) else _read_trace(store, label)
        rows[label] = Finished(spoken, mirror, trace, read_failures(replies_file(store, label)))
    if not rows:
        return None
    return build_cube(_design(store), rows, previous_cube(store.cube))


def guess(asked: Question) -> str:
    return choice_reply(random.Random(asked.id).choice(SIDES))


def oracle(asked: Question) -> str:
    """Choose the side with more pixels of a colour that the top of the image lacks."""
    image = Image.open(io.BytesIO(asked.png()))
    colors = np.asarray(image).astype(int) @ (1 << 16, 1 << 8, 1)  # one number for each pixel
    top_fifth = colors[: len(colors) // 5]
    left, right = np.hsplit(~np.isin(colors, top_fifth), 2)
    return choice_reply("left" if left.sum() > right.sum() else "right")
