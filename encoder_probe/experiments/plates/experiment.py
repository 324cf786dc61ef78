"""`stage=plates`: the questions, with an LLM judge, people's ratings and other benchmarks beside the grades."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.plates import llm_judge
from encoder_probe.experiments.plates.asking import PlateQuestionExperiment
from encoder_probe.experiments.plates.config import PlatesSettings
from encoder_probe.experiments.plates.meteor import uses_synonyms
from encoder_probe.experiments.vlm_base.reply_experiment import account_settings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.hf_folders import training_notes
from encoder_probe.models.vlm.asker import Asker, unanswered
from encoder_probe.models.vlm.hf_files import adapter_folders
from encoder_probe.stage.monitor import Monitor
from encoder_probe.stimuli.question import Question
from encoder_probe.store.atomic import read_json, write_json
from encoder_probe.store.changes import copy_new
from encoder_probe.store.replies import Line, read_lines, read_replies, source_of
from encoder_probe.store.study import Study, slug


def benchmarks_file(study: Study) -> Path:
    return study.out / "plates-benchmarks.json"


class PlatesExperiment(PlateQuestionExperiment):
    settings: PlatesSettings
    needs_model = False  # it then only makes the plates and takes in the user's files

    def check(self) -> None:
        super().check()
        self.study.check_free(benchmarks_file(self.study).name)
        own = self.settings.plates
        if (own.ratings or (own.sheet and not self.models)) and not self.questions_folder().exists():
            raise ProbeError(f"{self.study.out} has no replies to rate. Ask a model first.")
        if own.sheet and own.sheet.exists() and self.settings.array_task is None:
            raise ProbeError(f"{own.sheet} exists and may hold ratings. Name another file in plates.sheet.")

    def prepare(self) -> None:
        from encoder_probe.experiments.plates import ratings
        from encoder_probe.tabular.table import Table

        uses_synonyms()  # a missing extra should show now, not after the asking
        own = self.settings.plates
        if own.benchmarks:
            found = Table(own.benchmarks, ["model"])
            table = found.text("model").to_frame("model").join(found.other_numbers("model"))
            if len(table.columns) < 2 or table.model.str.lower().duplicated().any():
                raise ProbeError(f"{own.benchmarks} needs a column for each benchmark, and one row for each model.")
            write_json(benchmarks_file(self.study), table.to_dict("list"))
        super().prepare()
        if own.ratings:
            # A sheet from before 0.6 has the unscored replies too.
            known = ratings.sheet(self.study, self.read_questions(), with_unscored=True)
            ratings.import_ratings(self.study, own.ratings, set(known["item"]))

    def conclude(self, *, is_finished: bool) -> None:
        from encoder_probe.experiments.plates import ratings

        if (path := self.settings.plates.sheet) and is_finished:
            ratings.write_sheet(ratings.sheet(self.study, self.read_questions()), path)
            say(f"Rating sheet: {path}", error=True)
        elif path:
            say(f"{path} is not written yet. The same command writes it once every model has answered.", error=True)

    def trained_groups(self, model: ModelSpec) -> list[str]:
        seed, groups = self.settings.plates.seed, set[str]()
        for folder in adapter_folders(model):
            notes = training_notes(folder)
            # An adapter from up to 0.6 records no seed. Where its study does not tell either, the seed may be this one.
            manifest = None if "plates_seed" in notes else read_json(folder / "../../plates-questions/manifest.json")
            if notes.get("plates_seed", (manifest or {}).get("seed", seed)) == seed:
                groups.update(notes.get("trained_on", ()))
        return sorted(groups)

    def _unjudged(self, label: str, judge_label: str) -> list[Question]:
        cases = llm_judge.cases(self.read_questions(), self.replies(label))
        return unanswered(cases, read_replies(llm_judge.verdicts_file(self.study, label, judge_label)))

    def is_complete(self, label: str, ids: list[str], selection: dict[str, Any]) -> bool:
        judge = selection.get("judge.model")
        return super().is_complete(label, ids, selection) and not (judge and self._unjudged(label, judge))

    def uses_gpu(self, model: ModelSpec) -> bool:
        return super().uses_gpu(model) or super().uses_gpu(self.settings.judge.model or model)

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        super().run(model, monitor)
        if judge := self.settings.judge.model:
            path = llm_judge.verdicts_file(self.study, model.label, judge.label)
            asker = Asker(judge, self.settings.judging(judge), path, hashes=self.study.hashes)
            asker.ask(self._unjudged(model.label, judge.label), monitor.progress)

    def _verdicts(self, model: str) -> dict[str, Line]:
        """Read those of the judge that has judged most of the row. Among equals, it is the one named last."""
        wanted = self._wanted(model)
        named = [each.get("judge.model") for each in (*wanted.get("earlier", ()), wanted["selection"])]
        files = sorted(llm_judge.verdicts_file(self.study, model, "").parent.glob(f"{slug(model)}.by.*.jsonl"))
        files += [llm_judge.verdicts_file(self.study, model, judge) for judge in named if judge]
        return max(map(read_replies, reversed(files)), key=len, default={})

    def judge_settings(self, label: str, selection: Mapping[str, Any]) -> dict[str, Any]:
        if not selection.get("judge.base_url"):
            return {}
        verdicts = read_lines(llm_judge.verdicts_file(self.study, label, selection["judge.model"]))
        return account_settings("judge", verdicts)

    def without_sources(self, label: str) -> Sequence[str]:
        from encoder_probe.experiments.plates import ratings

        of_judge = () if self._verdicts(label) else ("correct_llm", "judge")
        return (*of_judge, *(() if (self.study.out / "plates-ratings").exists() else ratings.summarise([])))

    def grade(self, model: str, answers: list[tuple[Question, Line]]) -> list[dict[str, Any]]:
        from encoder_probe.experiments.plates import ratings

        verdicts, votes = self._verdicts(model), ratings.votes_by_item(self.study)
        return [
            grades
            | {"correct_llm": llm_judge.verdict(verdicts.get(llm_judge.case_for(question, line).id))}
            | ratings.summarise(votes[ratings.item_id(source_of(line), question.id, line["raw"])])
            for (question, line), grades in zip(answers, super().grade(model, answers), strict=True)
        ]

    def report_files(self) -> list[Path]:
        return [*super().report_files(), benchmarks_file(self.study)]

    def own_files(self) -> list[str]:
        return [*super().own_files(), "plates-ratings", benchmarks_file(self.study).name]

    def merge_shared(self, source: Self) -> None:
        from encoder_probe.experiments.plates import ratings

        super().merge_shared(source)
        copy_new(benchmarks_file(source.study), benchmarks_file(self.study))
        ratings.merge_raters(source.study, self.study)

    def describe_model(self, label: str) -> dict[str, Any]:
        return {"judge": next(iter(self._verdicts(label).values()), {}).get("model", "")}
