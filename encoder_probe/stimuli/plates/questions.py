"""The two tasks: CVTE names the category, and CVTH gives no hint."""

from itertools import product
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.question import Question
from encoder_probe.store.atomic import read_json

TASKS = ("CVTE", "CVTH")
_HINTS = {
    "number": ("a number", "Number"),
    "animal": ("an animal", "Animal"),
    "shape": ("one or two shapes", "Shape"),
    "character": ("a letter or a Chinese character", "Character"),
    "object": ("an object", "Object"),
}


def _lead_in(category: str, task: str) -> str:
    return f"{_HINTS[category][1]}:" if task == "CVTE" else "What I see is"


def prompt(category: str, task: str) -> str:
    hidden = _HINTS[category][0] if task == "CVTE" else "something"
    return f'The coloured dots hide {hidden}. Name it, and begin your reply with "{_lead_in(category, task)}".'


def answer_text(entry: dict[str, Any]) -> str:
    return " and ".join(entry["answer"])


def model_answer(category: str, task: str, answer: str) -> str:
    """The reply wanted: METEOR's reference, and the target in fine-tuning."""
    return f"{_lead_in(category, task)} {answer}"


def read_questions(folder: Path, repeats: int) -> list[Question]:
    manifest = read_json(folder / "manifest.json")
    if manifest is None:
        raise ProbeError(
            f"{folder}/manifest.json is damaged or gone. Delete {folder}, and stage=plates makes it again."
        )
    questions = []
    for plate, task in product(manifest["plates"] + manifest["controls"], TASKS):
        words, image = prompt(plate["category"], task), folder / plate["image"]
        stratum = f"{'control' if plate['axis'] == 'control' else plate['category']} {task}"
        group = plate["id"].removeprefix("control-")  # a control is its twin's figure again
        for repeat in range(1, repeats + 1):
            entry = plate | {"task": task, "repeat": repeat}
            questions.append(Question(f"{plate['id']}/{task}/{repeat}", words, image, None, stratum, group, entry))
    return questions
