"""The `finetune` settings, and the split that they give."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from encoder_probe import checks
from encoder_probe.stimuli.question import Question, stable_hash

TRAIN_SHARE = 0.7


@dataclass(frozen=True)
class Recipe:
    split: str
    epochs: int
    max_steps: int | None
    batch_size: int
    learning_rate: float
    rank: int
    seed: int

    @classmethod
    def checked(cls, own: Mapping[str, Any]) -> "Recipe":
        return cls(
            checks.one_of("finetune.split", own["split"], ("plate", "answer")),
            checks.integer("finetune.epochs", own["epochs"], 1, 1000),
            checks.optional(checks.integer, "finetune.max_steps", own["max_steps"], 1, 10**7),
            checks.integer("finetune.batch_size", own["batch_size"], 1, 4096),
            checks.number("finetune.learning_rate", own["learning_rate"], 1e-8, 1),
            checks.integer("finetune.rank", own["rank"], 1, 1024),
            checks.integer("finetune.seed", own["seed"], 0, 2**32 - 1),
        )

    def steps(self, examples: int) -> int:
        return min(self.epochs * math.ceil(examples / self.batch_size), self.max_steps or 10**12)

    def divide(self, questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
        """Training and held-out questions: 70/30 within each category, and without the controls.

        Split by answer, no held-out answer is ever trained on, so a memorised one cannot score.
        """

        def unit(question: Question) -> str:
            return question.group if self.split == "plate" else " ".join(sorted(question.entry["answer"]))

        plates = [question for question in questions if question.entry["axis"] != "control"]
        units = defaultdict(set)
        for question in plates:
            units[question.entry["category"]].add(unit(question))
        trained = set()
        for names in units.values():
            shuffled = sorted(names, key=lambda name: stable_hash(f"{self.seed} {name}"))
            trained.update(shuffled[: round(TRAIN_SHARE * len(names))])
        training = [question for question in plates if unit(question) in trained and question.entry["repeat"] == 1]
        return training, [question for question in plates if unit(question) not in trained]
