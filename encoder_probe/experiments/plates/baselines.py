"""`baseline:random`, `baseline:always_a` and `baseline:oracle`."""

import random

from encoder_probe.stimuli.plates import vocabulary
from encoder_probe.stimuli.plates.questions import model_answer
from encoder_probe.stimuli.question import Question


def _random(question: Question) -> str:
    """The answer of a freshly drawn plate: of the category named in CVTE, and of any in CVTH."""
    from encoder_probe.stimuli.plates.generate import plan_plate

    draw, category, task = random.Random(question.id), question.entry["category"], question.entry["task"]
    if task == "CVTH":
        (category,) = draw.choices(list(vocabulary.COUNTS), list(vocabulary.COUNTS.values()))
    return _reply(category, task, plan_plate(draw.getrandbits(64), category, 0).parts)


def _oracle(question: Question) -> str:
    import numpy as np
    from PIL import Image

    from encoder_probe.stimuli.plates.reader import read_plate

    assert question.image is not None
    with Image.open(question.image) as image:
        category, parts = read_plate(np.asarray(image))
    return _reply(category, question.entry["task"], parts)


def _reply(category: str, task: str, parts: tuple[str, ...]) -> str:
    return model_answer(category, task, ("" if category == "number" else " and ").join(parts))


BASELINES = {"random": _random, "always_a": lambda _: "A", "oracle": _oracle}
