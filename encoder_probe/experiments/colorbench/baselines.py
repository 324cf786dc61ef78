"""`baseline:random`, `baseline:always_a` and `baseline:oracle`."""

import json
import random
from pathlib import Path

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.colorbench.grading import components_of
from encoder_probe.stimuli.colorbench.families import CHOICES
from encoder_probe.stimuli.colorbench.generate import read_truth
from encoder_probe.stimuli.question import Question


def _random(question: Question) -> str:
    draw = random.Random(question.id)
    family = question.stratum
    if family in CHOICES:
        return json.dumps({"choice": draw.choice(CHOICES[family])})
    return json.dumps(components_of(family, list(draw.randbytes(3))))


def _oracle(question: Question) -> str:
    assert isinstance(question.image, Path)
    entry, family = question.entry, question.stratum
    try:
        direction = entry["design"]["direction"] if len(CHOICES.get(family, "")) == 2 else ""
        seen = read_truth(question.image, family, entry["rendered"]["regions"], direction)
    except KeyError as error:
        raise ProbeError(
            f"The oracle needs rendered.regions and design.direction; {question.id} lacks {error}."
        ) from None
    return json.dumps(seen if family in CHOICES else components_of(family, seen["rgb"]))


BASELINES = {"random": _random, "always_a": lambda _: '{"choice": "A"}', "oracle": _oracle}
