"""The `finetune` settings, and the split that they give."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

from encoder_probe.settings import Seed, Settings, choice, number, whole
from encoder_probe.stimuli.question import Question, stable_hash

TRAIN_SHARE = 0.7


class Recipe(Settings):
    split: Annotated[str, choice(("plate", "answer")), "or answer, to expose memorising"] = "plate"
    epochs: Annotated[int, whole(1, 1000)] = 2
    max_steps: Annotated[int | None, whole(1, 10**7)] = None
    batch_size: Annotated[int, whole(1, 4096)] = 8
    learning_rate: Annotated[float, number(1e-8, 1)] = 0.0002
    rank: Annotated[int, whole(1, 1024)] = 16
    seed: Seed = 0

    def steps(self, examples: int) -> int:
        all_steps = self.epochs * math.ceil(examples / self.batch_size)
        return min(all_steps, self.max_steps) if self.max_steps else all_steps

    def divide(self, questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
        """Split into training and held-out questions: 70/30 within each category, and without the controls.

        Split by answer, no held-out answer is ever trained on, so a memorised one cannot score.
        """

        def unit(question: Question) -> str:
            return question.group if self.split == "plate" else " ".join(sorted(question.entry["answer"]))

        plates = [question for question in questions if question.entry["axis"] != "control"]
        units_by_category = defaultdict(set)
        for question in plates:
            units_by_category[question.entry["category"]].add(unit(question))
        training_units = set()
        for units in units_by_category.values():
            shuffled = sorted(units, key=lambda name: stable_hash(f"{self.seed} {name}"))
            training_units.update(shuffled[: round(TRAIN_SHARE * len(units))])
        training = []
        held_out = []
        for question in plates:
            if unit(question) not in training_units:
                held_out.append(question)
            elif question.entry["repeat"] == 1:
                training.append(question)
        return training, held_out
