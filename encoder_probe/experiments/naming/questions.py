"""Writes, describes and grades the naming questions, and answers them for the baselines."""

import json
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from encoder_probe.experiments.naming import QUESTIONS, NamingSettings
from encoder_probe.experiments.naming.truth import NO_TERM, commonest_terms, right_terms
from encoder_probe.hashing import sha256
from encoder_probe.models.vlm.reading import final_text
from encoder_probe.stages.questions import Answers
from encoder_probe.stimuli.color_surveys import term_key
from encoder_probe.stimuli.question import Question, choice_reply, choice_schema, stable_hash
from encoder_probe.stimuli.scenes import EXAMPLE_SIZE
from encoder_probe.store.files import read_json, write_json
from encoder_probe.store.schema import column
from encoder_probe.store.study import Store

_FORMAT = 'Reply with JSON only: {"choice": "..."}'
_FENCED = re.compile(r"(`+|~~~+)[ \t]*\w*(.*?)\1", re.DOTALL)
_NEGATION = re.compile(r"\b(not|no|or|neither)\b|n['’]t\b")


def _first_options(labels: list[str], truths: list[int], terms: int) -> list[int]:
    """Choose the term at which each colour's list of options starts.

    Every term, and the right one, then comes in every place about equally often.
    That holds under a limit too, which takes one colour of each term in turn.
    """
    turns = defaultdict[int, int](int)
    first = [0] * len(labels)
    for color in sorted(range(len(labels)), key=lambda place: stable_hash(labels[place])):
        truth = truths[color]
        first[color] = -(turns[truth] + truth) % terms
        turns[truth] += 1
    return first


def check(store: Store, settings: NamingSettings) -> None:
    """Refuse terms that do not fit the table."""
    settings.naming.named_colors()


def write(folder: Path, settings: NamingSettings) -> None:
    colors = settings.naming.named_colors()
    templates = settings.naming.templates or QUESTIONS
    truths = commonest_terms(colors.human).tolist()
    entries = []
    for place, first in enumerate(_first_options(colors.labels, truths, len(colors.terms))):
        rgb = np.round(255 * colors.srgb[place]).astype(np.uint8)
        image = folder / f"{bytes(rgb).hex()}.png"
        Image.new("RGB", EXAMPLE_SIZE, tuple(rgb.tolist())).save(image)
        options = colors.terms[first:] + colors.terms[:first]
        question = templates[place % len(templates)].replace("{}", ", ".join(options))
        entries.append(
            {
                "color": colors.labels[place],
                "rgb": rgb.tolist(),
                "image": image.name,
                "image_sha256": sha256(image.read_bytes()),
                "prompt": f"{question} {_FORMAT}",
                "options": options,
                "truth": colors.terms[truths[place]] if truths[place] != NO_TERM else "",
                "human": np.nan_to_num(colors.human[place]).tolist(),
            }
        )
    prototypes = [lab.tolist() if np.isfinite(lab).all() else [None] * 3 for lab in colors.prototypes]
    about = {"terms": colors.terms, "prototypes": prototypes}
    write_json(folder / "manifest.json", {"settings": settings.shared(), "about": about, "questions": entries})


def matches(folder: Path, settings: NamingSettings) -> bool:
    return bool(read_json(folder / "manifest.json").get("settings") == settings.shared())


def read(folder: Path) -> list[Question]:
    manifest = read_json(folder / "manifest.json")
    return [
        Question(
            f"naming-{place:04d}",
            entry["prompt"],
            folder / entry["image"],
            choice_schema(entry["options"]),
            stratum=entry["truth"] or "no human term",
            group=entry["color"],
            entry=entry | manifest["about"],
            image_sha256=entry["image_sha256"],
        )
        for place, entry in enumerate(manifest["questions"])
    ]


def select(questions: list[Question], settings: NamingSettings) -> list[Question]:
    """Under a limit, ask only the colours that people have a term for, if there are enough of them."""
    known = [question for question in questions if question.entry["truth"]]
    return known if settings.limit and settings.limit <= len(known) else questions


def describe(question: Question) -> dict[str, Any]:
    return {key: question.entry[key] for key in ("color", "truth", "image")} | {"group": question.group}


def arrays(questions: list[Question]) -> dict[str, Any]:
    human = np.array([question.entry["human"] for question in questions])
    return {
        "srgb": np.array([question.entry["rgb"] for question in questions]) / 255,
        "human": np.where(human.any(axis=1, keepdims=True), human, np.nan),
        "prototype": np.array(questions[0].entry["prototypes"], dtype=float),
        "term": column(questions[0].entry["terms"]),
    }


def read_strictly(text: str, options: list[str]) -> str:
    """Give the term of a reply that is exactly the object asked for, in any letter case, bare or as Markdown's code."""
    if fenced := _FENCED.fullmatch(text.strip()):
        text = fenced[2]
    try:
        value = json.loads(text, object_pairs_hook=tuple)  # an object becomes its pairs, so a repeated key shows
    except (ValueError, RecursionError):
        return ""
    match value:
        case tuple([("choice", str(choice))]):
            options_by_key = {term_key(option): option for option in options}
            return options_by_key.get(term_key(choice), "")
    return ""


def read_leniently(text: str, options: list[str]) -> str:
    """Give the only term that a reply mentions, unless it denies it or offers another answer."""
    rest = term_key(text)
    mentioned = []
    for option in sorted(options, key=len, reverse=True):  # “light blue” is no mention of “blue”
        rest, times = re.subn(rf"(?<![^\W_]){re.escape(term_key(option))}(?![^\W_])", " ", rest)
        if times:
            mentioned.append(option)
    if len(mentioned) != 1 or _NEGATION.search(rest):
        return ""
    return mentioned[0]


def _is_right(question: Question, term: str) -> bool:
    if not term:
        return False
    is_right = right_terms(np.array(question.entry["human"]))
    return bool(is_right[question.entry["terms"].index(term)])


def _grades(question: Question, text: str) -> dict[str, Any]:
    strict = read_strictly(text, question.options)
    named = strict or read_leniently(text, question.options)
    return {
        "valid": bool(strict),
        "named": named,
        "correct": _is_right(question, strict) if question.entry["truth"] else None,
        "position": question.options.index(named) if named else None,
    }


def grade(store: Store, label: str, answers: Answers) -> list[dict[str, Any]]:
    return [_grades(question, final_text(reply)) for question, reply in answers]


def guess(question: Question) -> str:
    return choice_reply(random.Random(question.id).choice(question.options))


def first_option(question: Question) -> str:
    return choice_reply(question.options[0])


def oracle(question: Question) -> str:
    """Give people's term, or a guess where they have none."""
    return choice_reply(question.entry["truth"]) if question.entry["truth"] else guess(question)
