"""Writes, describes and grades a study's ColorBench questions, and answers them for the baselines."""

import json
import math
import random
import shutil
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.colorbench import BANDS, ColorBenchSettings
from encoder_probe.experiments.colorbench.grading import components_of, grade
from encoder_probe.models.vlm.reading import final_text
from encoder_probe.stages.questions import Answers
from encoder_probe.stimuli.colorbench import manifest
from encoder_probe.stimuli.colorbench.design import numeric_truths
from encoder_probe.stimuli.colorbench.families import CHOICES, COMPONENTS, prompt
from encoder_probe.stimuli.colorbench.generate import read_truth, write_question_set
from encoder_probe.stimuli.question import Question, choice_reply
from encoder_probe.store.files import write_json
from encoder_probe.store.replies import Reply
from encoder_probe.store.study import Store


def _probability_of_truth(reply: Reply, truth: dict[str, Any]) -> dict[str, float]:
    """Give the right option's probability among the options. Only generation.mode=options has one."""
    if not reply.log_probabilities:
        return {}
    highest = max(reply.log_probabilities.values())
    weights = {option: math.exp(value - highest) for option, value in reply.log_probabilities.items()}
    return {"probability": weights[truth["choice"]] / sum(weights.values())}


def write(folder: Path, settings: ColorBenchSettings) -> None:
    options = settings.colorbench
    source = options.manifest_file
    if not source:
        write_question_set(folder, options.seed, options.size)
        return
    entries = manifest.read_entries(source)
    for name in {entry["imageFilename"] for entry in entries}:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.parent / name, folder / name)
    write_json(folder / "manifest.json", entries)


def matches(folder: Path, settings: ColorBenchSettings) -> bool:
    options = settings.colorbench
    entries = manifest.read_entries(folder / "manifest.json")
    if options.manifest:
        return manifest.fingerprint(entries) == settings.shared()["manifest"]
    truths = [entry["groundTruth"] for entry in entries if entry["prompt"] == prompt("rgb", "")]
    return len(entries) == options.size and truths == numeric_truths(options.seed, options.size)


def read(folder: Path) -> list[Question]:
    return [manifest.to_question(entry, folder) for entry in manifest.read_entries(folder / "manifest.json")]


def select(questions: list[Question], settings: ColorBenchSettings) -> list[Question]:
    return [question for question in questions if question.stratum in settings.families]


def _condition(family: str, design: dict[str, Any]) -> str:
    if family != "smallmatch" or not design.get("sizePx"):
        return str(design.get("condition", ""))
    if design.get("strokePx"):
        return f"outline-{design['strokePx']}"
    return f"filled-{design['sizePx']}"


def describe(question: Question) -> dict[str, Any]:
    entry = question.entry
    family = question.stratum
    design = entry["design"]
    truth = entry["groundTruth"]
    separation = design.get("intendedSeparation")
    return {
        "family": family,
        "group": question.group,
        "image": entry["imageFilename"],
        "truth": truth["choice"] if family in CHOICES else " ".join(map(str, truth["rgb"])),
        "chance": 1 / len(CHOICES[family]) if family in CHOICES else math.nan,
        "axis": str(design.get("axis", "")),
        "separation": math.nan if separation is None else float(separation),
        "condition": _condition(family, design),
        "direction": str(design.get("direction", "")),
    }


def _grades(question: Question, reply: Reply) -> dict[str, Any]:
    family = question.stratum
    truth = question.entry["groundTruth"]
    strict = grade(family, truth, final_text(reply))
    lenient = grade(family, truth, final_text(reply), lenient=True)
    errors: list[float | None] = [None, None, None]
    if family in COMPONENTS:
        errors = [strict.component_errors.get(key) for key in COMPONENTS[family]]
    return {
        "correct": strict.correct,
        "valid": strict.valid,
        "score": strict.score,
        "tight_score": strict.tight_score,
        "delta_e_ok": strict.delta_e_ok,
        "exact": strict.exact,
        "out_of_srgb": strict.out_of_srgb,
        **{f"within_{band}".replace(".", "_"): strict.within_bands.get(band) for band in BANDS},
        **{f"error_{place}": error for place, error in enumerate(errors, 1)},
        "correct_lenient": lenient.correct,
        "valid_lenient": lenient.valid,
        "delta_e_ok_lenient": lenient.delta_e_ok,
        **_probability_of_truth(reply, truth),
    }


def grade_answers(store: Store, label: str, answers: Answers) -> list[dict[str, Any]]:
    return [_grades(question, reply) for question, reply in answers]


def guess(question: Question) -> str:
    generator = random.Random(question.id)
    family = question.stratum
    if family in CHOICES:
        return choice_reply(generator.choice(CHOICES[family]))
    return json.dumps(components_of(family, list(generator.randbytes(3))))


def oracle(question: Question) -> str:
    assert isinstance(question.image, Path)
    entry = question.entry
    family = question.stratum
    has_two_options = len(CHOICES.get(family, "")) == 2
    try:
        direction = entry["design"]["direction"] if has_two_options else ""
        seen = read_truth(question.image, family, entry["rendered"]["regions"], direction)
    except KeyError as error:
        raise ProbeError(
            f"The oracle needs rendered.regions and design.direction; {question.id} lacks {error}."
        ) from None
    return json.dumps(seen if family in CHOICES else components_of(family, seen["rgb"]))
