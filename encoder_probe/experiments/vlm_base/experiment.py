"""What the experiments on a fixed set of questions share: selecting, asking, resuming, and grading into a cube."""

import hashlib
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.vlm_base.config import VlmSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm import hf_model
from encoder_probe.models.vlm.asker import Asker, Baselines, unanswered
from encoder_probe.stage.experiment import Experiment
from encoder_probe.stage.monitor import Monitor
from encoder_probe.stimuli.question import Question, select_evenly
from encoder_probe.store.atomic import read_json, replacing_folder, write_json
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Status, recorded_labels
from encoder_probe.store.replies import Line, all_replies, read_replies, replies_file
from encoder_probe.store.study import FORMAT_VERSION, Study

if TYPE_CHECKING:
    import xarray as xr

S = TypeVar("S", bound=VlmSettings, covariant=True)
WANTED = ".wanted.json"  # the questions that the latest command asked of a model, and the settings that chose them
USAGE = ("seconds", "input_tokens", "output_tokens", "cost", "truncated", "schema_sent")


def selection_of(study: Study, label: str) -> dict[str, Any]:
    return (read_json(study.file(label, WANTED)) or {}).get("selection", {})


def _wanted(study: Study, label: str) -> list[str]:
    return (read_json(study.file(label, WANTED)) or {}).get("ids", [])


class VlmExperiment(Experiment[S]):
    model_key, row = "vlm", "model"
    no_model_error = "Name a model: vlm=hf:HuggingFaceTB/SmolVLM-256M-Instruct, or vlm=baselines."
    baselines: ClassVar[Baselines]

    def __init__(self, study: Study, settings: S) -> None:
        super().__init__(study, settings)
        if settings.redo:
            raise ProbeError("redo is for encoders. Replies are never thrown away: choose another out.")
        if settings.api.input_price is not None and sum(model.backend == "openai" for model in self.models) > 1:
            raise ProbeError("One price cannot stand for several hosted models. Run each with its own, into one out.")
        # The folder and the replies can outlive the study's record of its settings.
        folder = self.questions_folder(study)
        if (folder / "manifest.json").exists():
            if not self.has_own_questions(folder):
                raise ProbeError(f"{folder} has the questions of another seed, size or manifest. Choose another out.")
        elif not study.settings() and all_replies(study):
            raise ProbeError(f"{study.out} has replies to questions that are gone. Choose another out.")

    @classmethod
    def questions_folder(cls, study: Study) -> Path:
        return study.out / f"{study.stage}-questions"

    @abstractmethod
    def write_questions(self, folder: Path) -> None:
        """The images and manifest.json."""

    @abstractmethod
    def has_own_questions(self, folder: Path) -> bool:
        """Whether `folder` holds the set that these settings would write."""

    @classmethod
    @abstractmethod
    def read_questions(cls, study: Study) -> list[Question]: ...

    @abstractmethod
    def select(self, questions: list[Question]) -> list[Question]:
        """Those that the settings ask for, before the limit."""

    @classmethod
    @abstractmethod
    def describe(cls, question: Question) -> dict[str, Any]:
        """The cube's coordinates along `question`."""

    @classmethod
    @abstractmethod
    def grade(cls, study: Study, model: str, answers: list[tuple[Question, Line]]) -> list[dict[str, Any]]:
        """One model's cube variables, for each question that it has answered."""

    def questions(self) -> list[Question]:
        """The set is written once and then read, so that every model is shown the same bytes."""
        folder = self.questions_folder(self.study)
        with locked(self.study.parts.parent / f"{folder.name}.lock"):
            if not (folder / "manifest.json").exists():
                with replacing_folder(folder) as scratch:
                    self.write_questions(scratch)
        if not (selected := self.select(self.read_questions(self.study))):
            raise ProbeError(f"No question in {folder} fits the selection.")
        return select_evenly(selected, self.settings.limit)

    def asker(self, model: ModelSpec) -> Asker:
        """Refuses all that can be refused without loading the model."""
        asker = Asker(model, self.settings, replies_file(self.study, model.label), self.baselines)
        if asker.replies and model.backend == "hf":
            if self.settings.precision != "auto":
                asker.check_identity(precision=self.settings.precision)
            if Path(model.name).is_dir():
                asker.check_identity(revision=hf_model.revision(hf_model.locate(model.name)))
        return asker

    def _note_wanted(self, model: ModelSpec, questions: list[Question]) -> None:
        selection = {key: value for key, value in self.settings.selection().items() if value is not None}
        write_json(
            self.study.file(model.label, WANTED), {"ids": [each.id for each in questions], "selection": selection}
        )

    def prepare(self) -> None:
        questions = self.questions()
        for model in self.models:  # a refusal must come before any model's status changes
            self.is_done(model)
        for model in self.models:
            self._note_wanted(model, questions)

    def is_done(self, model: ModelSpec) -> bool:
        return not unanswered(self.questions(), self.asker(model).replies)

    def uses_gpu(self, model: ModelSpec) -> bool:
        return model.backend == "hf" and self.settings.device != "cpu"

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        questions = self.questions()
        self._note_wanted(model, questions)
        self.asker(model).ask(questions, monitor.progress)

    @classmethod
    def stimuli_hash(cls, study: Study) -> str:
        return hashlib.sha256("".join(sorted({each.sha256 for each in cls.read_questions(study)})).encode()).hexdigest()

    @classmethod
    def _tally(cls, study: Study, label: str) -> tuple[int, int]:
        wanted, replies = _wanted(study, label), read_replies(replies_file(study, label))
        return sum(question in replies for question in wanted), len(wanted)

    @classmethod
    def has_result(cls, study: Study, label: str) -> bool:
        answered, wanted = cls._tally(study, label)
        return 0 < wanted == answered

    @classmethod
    def status(cls, study: Study, label: str) -> Status:
        status, (answered, wanted) = super().status(study, label), cls._tally(study, label)
        return Status(status.state, f"{status.detail} [{answered} of {wanted} answered]".strip() if wanted else "")

    @classmethod
    def collect(cls, study: Study) -> "xr.Dataset | None":
        return cls.build_cube(study, replies) if (replies := all_replies(study)) else None

    @classmethod
    def build_cube(cls, study: Study, replies: dict[str, dict[str, Line]]) -> "xr.Dataset":
        """Grades every saved reply afresh. A question with no reply is NaN."""
        import pandas as pd
        import xarray as xr

        from encoder_probe.store.cubes import column, previous_cube, stable_order

        asked = set().union(*replies.values(), *(_wanted(study, label) for label in recorded_labels(study)))
        by_id = {question.id: question for question in cls.read_questions(study) if question.id in asked}
        previous = previous_cube(study.cube)
        models = stable_order(() if previous is None else previous.model.values, replies)
        ids = stable_order(() if previous is None else previous.question.values, by_id)
        rows = {}
        for model, lines in replies.items():
            unanswered(list(by_id.values()), lines)
            answers = [(by_id[key], lines[key]) for key in ids if key in lines]
            for (question, line), grades in zip(answers, cls.grade(study, model, answers), strict=True):
                rows[model, question.id] = {name: line.get(name) for name in USAGE} | grades
        table = pd.DataFrame.from_dict(rows, "index", float).reindex(pd.MultiIndex.from_product([models, ids]))
        described = [cls.describe(by_id[key]) for key in ids]
        identities = [next(iter(replies[model].values()))["identity"] for model in models]
        return xr.Dataset(
            {name: (("model", "question"), table[name].values.reshape(len(models), -1)) for name in table},
            coords={
                "model": column(models),
                "question": column(ids),
                **{key: ("question", column([each[key] for each in described])) for key in described[0]},
                **{k: ("model", column([each.get(k, "") for each in identities])) for k in ("revision", "precision")},
            },
            attrs={"format_version": FORMAT_VERSION, "protocol": study.settings()},
        )
