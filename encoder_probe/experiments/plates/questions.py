"""Writes and draws a study's plates, and grades replies with the deterministic judge and METEOR."""

import random
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from encoder_probe.console import notice, progress_bars
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.plates import ERRORS, MAX_REPEATS, PlateQuestionSettings, judge
from encoder_probe.hashing import sha256
from encoder_probe.imports import require
from encoder_probe.models.vlm.reading import final_text
from encoder_probe.stages.questions import Answers
from encoder_probe.stimuli.plates import questions, vocabulary
from encoder_probe.stimuli.question import Question
from encoder_probe.store.files import locked
from encoder_probe.store.study import Store

_NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])


@cache
def _wordnet() -> Any:
    require("nltk", "plates")
    from nltk.corpus import wordnet

    try:
        wordnet.synsets("cat")
    except LookupError:
        return _NO_SYNONYMS
    return wordnet


def uses_synonyms() -> bool:
    return _wordnet() is not _NO_SYNONYMS


@cache
def meteor(reference: str, reply: str) -> float:
    wordnet = _wordnet()
    from nltk.translate.meteor_score import single_meteor_score

    return single_meteor_score(re.findall(r"\w+", reference), re.findall(r"\w+", reply), wordnet=wordnet)


def write(folder: Path, settings: PlateQuestionSettings) -> None:
    from encoder_probe.stimuli.plates.generate import list_plates

    list_plates(folder, settings.plates.seed, settings.plates.size)


def matches(folder: Path, settings: PlateQuestionSettings) -> bool:
    manifest = questions.read_manifest(folder)
    return {"seed": manifest["seed"], "size": len(manifest["plates"])} == settings.plates.plate_set


def read(folder: Path) -> list[Question]:
    return questions.read_questions(folder, MAX_REPEATS)


def select(all_questions: list[Question], settings: PlateQuestionSettings) -> list[Question]:
    options = settings.plates
    selected = [question for question in all_questions if question.entry["repeat"] <= options.repeats]
    if options.categories:
        selected = [question for question in selected if question.entry["category"] in options.categories]
    if options.tasks:
        selected = [question for question in selected if question.entry["task"].lower() in options.tasks]
    return selected


def _draw_plates(store: Store, ids: set[str]) -> None:
    from encoder_probe.stimuli.plates.generate import draw_plates

    notice(f"Drawing {len(ids)} plates in {store.questions}.")
    with locked(store.questions_lock), progress_bars() as bars:
        bar = bars.add_task("plates", total=1)
        draw_plates(store.questions, ids, lambda share: bars.update(bar, completed=share))


def draw(store: Store, wanted: Sequence[Question]) -> Sequence[Question]:
    """Draw any of these questions' plates that are not on disk, and return the questions with their images' hashes."""
    if all(question.image_sha256 for question in wanted):
        return wanted
    by_id = {question.id: question for question in read(store.questions)}  # some may have been drawn since
    wanted = [by_id[question.id] for question in wanted]
    if missing := {question.entry["id"] for question in wanted if not question.image_sha256}:
        _draw_plates(store, missing)
    return draw(store, wanted)  # which reads the hashes, and draws again any entry that was lost for want of locks


def hash_of(folder: Path) -> str | None:
    """Hash what the plates show, if they are drawn on first use. Each reply has the hash of its own image."""
    manifest = questions.read_manifest(folder)
    if not manifest.get("drawn_when_asked"):
        return None
    shown = [(plate["id"], plate["answer"], plate["axis"]) for plate in manifest["plates"] + manifest["controls"]]
    return sha256(repr((manifest["seed"], shown)))


def check_same_plates(source: Store, target: Store) -> None:
    """Compare plate by plate, since two studies need not have drawn the same ones."""
    target_hashes = {}
    if target.questions.exists():
        target_hashes = {question.id: question.image_sha256 for question in read(target.questions)}
    for question in read(source.questions):
        target_hash = target_hashes.get(question.id)
        if question.image_sha256 and target_hash and question.image_sha256 != target_hash:
            raise ProbeError(f"The plate {question.entry['id']} is another image there.")


def describe(question: Question) -> dict[str, Any]:
    keys = ("category", "task", "repeat", "axis", "palette", "contrast", "image")
    coordinates = {key: question.entry[key] for key in keys}
    return coordinates | {"group": question.group, "truth": questions.answer_text(question.entry)}


def grade(store: Store, label: str, answers: Answers) -> list[dict[str, Any]]:
    texts = [(question, final_text(reply)) for question, reply in answers]
    all_grades = []
    for (question, text), verdict in zip(texts, judge.judge_replies(texts), strict=True):
        grades = {
            "correct": verdict.error is None,
            "valid": not verdict.declined,
            "meteor": meteor(questions.right_reply(question.entry), text),
        }
        errors = {f"error_{name}": verdict.error == name for name in ERRORS}
        all_grades.append(grades | errors)
    return all_grades


def attributes() -> dict[str, Any]:
    return {"meteor_synonyms": uses_synonyms(), "judge_version": judge.VERSION}


def _reply(category: str, task: str, parts: tuple[str, ...]) -> str:
    separator = "" if category == "number" else " and "
    return questions.model_answer(category, task, separator.join(parts))


def guess(question: Question) -> str:
    """Give the answer of a freshly drawn plate: of the category named in CVTE, and of any in CVTH."""
    from encoder_probe.stimuli.plates.generate import plan_plate

    generator = random.Random(question.id)
    category = question.entry["category"]
    if question.entry["task"] == "CVTH":
        (category,) = generator.choices(list(vocabulary.COUNTS), list(vocabulary.COUNTS.values()))
    plate = plan_plate(generator.getrandbits(64), category, 0)
    return _reply(category, question.entry["task"], plate.parts)


def oracle(question: Question) -> str:
    from encoder_probe.stimuli.plates.quality import read_plate

    assert question.image is not None
    with Image.open(question.image) as image:
        category, parts = read_plate(np.asarray(image))
    return _reply(category, question.entry["task"], parts)
