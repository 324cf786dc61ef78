"""The two tasks: CVTE names the category, and CVTH gives no hint."""

from itertools import product
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.question import Question
from encoder_probe.store.files import read_json

TASKS = ("CVTE", "CVTH")
# What the prompt calls the figure, and the word that a reply begins with.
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
    return f"{_lead_in(category, task)} {answer}"


def right_reply(entry: dict[str, Any]) -> str:
    """Return the ideal reply, which is METEOR's reference and the target in fine-tuning."""
    return model_answer(entry["category"], entry["task"], answer_text(entry))


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / "manifest.json")
    if not isinstance(manifest, dict) or not {"seed", "plates"} <= set(manifest):
        raise ProbeError(
            f"{folder}/manifest.json is damaged, gone or not ours. Move {folder}, and stage=plates makes it again."
        )
    return manifest


def read_questions(folder: Path, repeats: int) -> list[Question]:
    """List the questions. One whose plate is not drawn yet has no `image_sha256`."""
    manifest = read_manifest(folder)
    questions = []
    for plate, task in product(manifest["plates"] + manifest["controls"], TASKS):
        kind = "control" if plate["axis"] == "control" else plate["category"]
        group = plate["id"].removeprefix("control-")  # a control has the figure of another plate
        for repeat in range(1, repeats + 1):
            question = Question(
                f"{plate['id']}/{task}/{repeat}",
                prompt(plate["category"], task),
                image=folder / plate["image"],
                stratum=f"{kind} {task}",
                group=group,
                entry=plate | {"task": task, "repeat": repeat},
                image_sha256=plate.get("sha256", ""),
            )
            questions.append(question)
    return questions
