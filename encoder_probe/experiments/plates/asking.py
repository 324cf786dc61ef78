"""Asks about a study's plates, and grades with the deterministic judge and METEOR. `stage=finetune` does so too."""

from pathlib import Path
from typing import Any

from encoder_probe.console import progress_bars, say
from encoder_probe.experiments.plates import judge
from encoder_probe.experiments.plates.baselines import BASELINES
from encoder_probe.experiments.plates.config import MAX_REPEATS, PlateQuestionSettings
from encoder_probe.experiments.plates.meteor import meteor, uses_synonyms
from encoder_probe.experiments.vlm_base.experiment import VlmExperiment
from encoder_probe.stimuli.plates import questions
from encoder_probe.stimuli.question import Question
from encoder_probe.store.replies import Line


class PlateQuestionExperiment(VlmExperiment):
    settings: PlateQuestionSettings
    baselines = BASELINES

    def questions_folder(self) -> Path:
        return self.study.out / "plates-questions"

    def write_questions(self, folder: Path) -> None:
        from encoder_probe.stimuli.plates.generate import write_plates

        own = self.settings.plates
        say(f"Making {own.size} plates in {self.questions_folder()}.", error=True)
        with progress_bars() as bars:
            bar = bars.add_task("plates", total=1)
            write_plates(folder, own.seed, own.size, lambda share: bars.update(bar, completed=share))

    def has_own_questions(self, folder: Path) -> bool:
        manifest = questions.read_manifest(folder)
        return {"seed": manifest["seed"], "size": len(manifest["plates"])} == self.settings.plates.plate_set

    def read_questions(self) -> list[Question]:
        return questions.read_questions(self.questions_folder(), MAX_REPEATS)

    def select(self, questions: list[Question]) -> list[Question]:
        own = self.settings.plates
        return [
            question
            for question in questions
            if question.entry["repeat"] <= own.repeats
            and (not own.categories or question.entry["category"] in own.categories)
            and (not own.tasks or question.entry["task"].lower() in own.tasks)
        ]

    def describe(self, question: Question) -> dict[str, Any]:
        facts = {
            key: question.entry[key] for key in ("category", "task", "repeat", "axis", "palette", "contrast", "image")
        }
        return facts | {"group": question.group, "truth": questions.answer_text(question.entry)}

    def grade(self, model: str, answers: list[tuple[Question, Line]]) -> list[dict[str, Any]]:
        cases = [
            (judge.read_reply(line["text"]), q.entry["category"], q.entry["answer"], q.prompt) for q, line in answers
        ]
        return [
            {
                "correct": error is None,
                "valid": not reading.declined,
                "meteor": meteor(questions.right_reply(question.entry), line["text"]),
                **{f"error_{name}": error == name for name in judge.ERRORS},
            }
            for (question, line), (reading, *_), error in zip(answers, cases, judge.error_types(cases), strict=True)
        ]

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"meteor_synonyms": uses_synonyms()}
