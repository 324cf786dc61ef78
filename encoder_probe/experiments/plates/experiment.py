"""`stage=plates`, and what `stage=finetune` shares with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe import checks
from encoder_probe.console import print_frame, progress_bars, say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.plates import judge, llm_judge
from encoder_probe.experiments.plates.baselines import BASELINES
from encoder_probe.experiments.plates.meteor import meteor, uses_synonyms
from encoder_probe.experiments.vlm_base.experiment import AskingStage, selection_of
from encoder_probe.models.vlm import ask
from encoder_probe.models.vlm.replies import Line, read_replies, replies_file
from encoder_probe.runner.task import Monitor
from encoder_probe.stimuli.plates import questions
from encoder_probe.stimuli.plates.vocabulary import COUNTS
from encoder_probe.stimuli.question import Question
from encoder_probe.store.atomic import write_json
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import xarray as xr

MAX_PLATES, MAX_REPEATS = 100_000, 10


def benchmarks_file(study: Study) -> Path:
    return study.out / "plates-benchmarks.json"


class PlateAskingStage(AskingStage):
    """Asks about the study's plates, and grades with the deterministic judge and METEOR."""

    baselines = BASELINES

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        own = settings["plates"]
        self.plate_set = {
            "seed": checks.integer("plates.seed", own["seed"], 0, 2**32 - 1),
            "size": checks.integer("plates.size", own["size"], 1, MAX_PLATES),
        }
        self._repeats = checks.integer("plates.repeats", own["repeats"], 1, MAX_REPEATS)
        self._categories = checks.some_of("plates.categories", own["categories"], COUNTS)
        self._tasks = checks.some_of("plates.tasks", own["tasks"], [task.lower() for task in questions.TASKS])
        self.selection |= {f"plates.{key}": own[key] for key in ("categories", "tasks") if own[key]}
        self.selection |= {"plates.repeats": self._repeats} if self._repeats > 1 else {}

    @classmethod
    def questions_folder(cls, study: Study) -> Path:
        return study.out / "plates-questions"

    def write_questions(self, folder: Path) -> None:
        from encoder_probe.stimuli.plates.generate import write_plates

        say(f"Making {self.plate_set['size']} plates in {self.questions_folder(self.study)}.", error=True)
        with progress_bars() as bars:
            bar = bars.add_task("plates", total=1)
            write_plates(folder, **self.plate_set, progress=lambda share: bars.update(bar, completed=share))

    @classmethod
    def read_questions(cls, study: Study) -> list[Question]:
        return questions.read_questions(cls.questions_folder(study), MAX_REPEATS)

    def select(self, questions: list[Question]) -> list[Question]:
        return [
            question
            for question in questions
            if question.entry["repeat"] <= self._repeats
            and question.entry["category"] in self._categories
            and question.entry["task"].lower() in self._tasks
        ]

    @classmethod
    def describe(cls, question: Question) -> dict[str, Any]:
        facts = {
            key: question.entry[key] for key in ("category", "task", "repeat", "axis", "palette", "contrast", "image")
        }
        return facts | {"group": question.group, "truth": questions.answer_text(question.entry)}

    @classmethod
    def grade(
        cls, study: Study, model: str, asked: list[Question], replies: dict[str, Line]
    ) -> dict[str, dict[str, Any]]:
        readings = [judge.read_reply(replies[question.id]["text"]) for question in asked]
        errors = judge.error_types(
            [(r, q.entry["category"], q.entry["answer"], q.prompt) for r, q in zip(readings, asked, strict=True)]
        )
        graded = {}
        for question, reading, error in zip(asked, readings, errors, strict=True):
            entry = question.entry
            reference = questions.model_answer(entry["category"], entry["task"], questions.answer_text(entry))
            graded[question.id] = {
                "correct": error is None,
                "valid": not reading.declined,
                "meteor": meteor(reference, replies[question.id]["text"]),
                **{f"error_{name}": error == name for name in judge.ERRORS},
            }
        return graded

    @classmethod
    def annotate(cls, study: Study, cube: "xr.Dataset") -> "xr.Dataset":
        return cube.assign_attrs(meteor_synonyms=uses_synonyms())

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        from encoder_probe.experiments.plates.analysis import by_task
        from encoder_probe.stats import answered

        print_frame(by_task(answered(cube)).dropna(axis="columns", how="all"))


class PlatesStage(PlateAskingStage):
    name = "plates"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        own = settings["plates"]
        self._sheet, self._benchmarks = (
            own[key] and Path(str(own[key])).expanduser() for key in ("sheet", "benchmarks")
        )
        named = [] if own["ratings"] is None else checks.as_list("plates.ratings", own["ratings"])
        self._ratings = [Path(str(path)).expanduser() for path in named]
        if (self._sheet or self._ratings) and not self.questions_folder(self.study).exists():
            raise ProbeError(f"{self.study.out} has no replies to rate. Ask a model first.")
        self._judge = settings["judge"]["model"] and ask.check_spec("judge.model", settings["judge"]["model"], {})
        if self._judge:
            self._judge_options = llm_judge.judge_options(settings["judge"], settings, self.options)
            self.selection["judge.model"] = self._judge
            if self._judge.startswith("openai:"):
                self.selection["judge.base_url"] = self._judge_options.api.base_url

    @classmethod
    def expand(cls, value: object) -> list[str]:
        """With no model, the stage only makes the plates and takes in the user's files."""
        return [] if value is None else super().expand(value)

    def shared_settings(self) -> dict[str, Any]:
        return self.plate_set

    def prepare(self) -> None:
        from encoder_probe.experiments.plates import ratings
        from encoder_probe.tabular import read_table

        uses_synonyms()  # a missing extra should show now, not after the asking
        if self._benchmarks:
            table = read_table(self._benchmarks, text=["model"], other_numbers=True)
            if len(table.columns) < 2 or table.model.str.lower().duplicated().any():
                raise ProbeError(f"{self._benchmarks} needs a column for each benchmark, and one row for each model.")
            write_json(benchmarks_file(self.study), table.to_dict("list"))
        super().prepare()
        if self._sheet or self._ratings:
            sheet = ratings.sheet(self.study, self.read_questions(self.study))
            ratings.import_ratings(self.study, self._ratings, set(sheet["item"]))
            if self._sheet:
                ratings.write_sheet(sheet, self._sheet)
                say(f"Rating sheet: {self._sheet}", error=True)

    @classmethod
    def _unjudged(cls, study: Study, label: str, judge_label: str) -> list[Question]:
        verdicts = read_replies(llm_judge.verdicts_file(study, label, judge_label))
        cases = llm_judge.cases(cls.read_questions(study), read_replies(replies_file(study, label)))
        return [case for case in cases if case.id not in verdicts]

    def is_done(self, label: str) -> bool:
        return super().is_done(label) and not (self._judge and self._unjudged(self.study, label, self._judge))

    def uses_gpu(self, label: str) -> bool:
        return super().uses_gpu(label) or super().uses_gpu(self._judge or "")

    def run(self, label: str, monitor: Monitor) -> None:
        super().run(label, monitor)
        if self._judge:
            path, cases = (
                llm_judge.verdicts_file(self.study, label, self._judge),
                self._unjudged(self.study, label, self._judge),
            )
            ask.ask_missing(self._judge, cases, path, self._judge_options, {}, monitor)

    @classmethod
    def has_result(cls, study: Study, label: str) -> bool:
        judge_label = selection_of(study, label).get("judge.model")
        return super().has_result(study, label) and not (judge_label and cls._unjudged(study, label, judge_label))

    @classmethod
    def _verdicts(cls, study: Study, model: str) -> dict[str, Line]:
        """Of the judge that the latest command named, or else of the one that judged last."""
        if named := selection_of(study, model).get("judge.model"):
            return read_replies(llm_judge.verdicts_file(study, model, named))
        earlier = llm_judge.verdicts_files(study, model)
        return read_replies(max(earlier, key=lambda path: path.stat().st_mtime)) if earlier else {}

    @classmethod
    def grade(
        cls, study: Study, model: str, asked: list[Question], replies: dict[str, Line]
    ) -> dict[str, dict[str, Any]]:
        from encoder_probe.experiments.plates import ratings

        graded = super().grade(study, model, asked, replies)
        verdicts, votes = cls._verdicts(study, model), ratings.votes_by_item(study)
        for question in asked:
            line = replies[question.id]
            graded[question.id]["correct_llm"] = llm_judge.verdict(verdicts.get(llm_judge.case_for(question, line).id))
            graded[question.id] |= ratings.summarise(votes[ratings.item_id(model, question.id, line["text"])])
        return graded

    @classmethod
    def annotate(cls, study: Study, cube: "xr.Dataset") -> "xr.Dataset":
        from encoder_probe.store.cubes import column

        judges = [next(iter(cls._verdicts(study, model).values()), {}).get("model", "") for model in cube.model.values]
        return super().annotate(study, cube).assign_coords(judge=("model", column(judges)))
