"""What the stages that ask questions share: selecting, asking, resuming, and collecting replies into a cube."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from encoder_probe import checks
from encoder_probe.errors import ProbeError
from encoder_probe.models.vlm import ask, hf_model
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.models.vlm.replies import Line, all_replies, read_replies, replies_file
from encoder_probe.runner.task import Monitor
from encoder_probe.stage import Stage
from encoder_probe.stimuli.question import Question, select_evenly
from encoder_probe.store.atomic import read_json, replacing_folder, write_json
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Status, recorded_labels
from encoder_probe.store.study import FORMAT_VERSION, Study

if TYPE_CHECKING:
    import xarray as xr

WANTED = ".wanted.json"  # the questions that the latest command asked of a model, and the settings that chose them
USAGE = ("seconds", "input_tokens", "output_tokens", "cost", "truncated", "schema_sent")


def selection_of(study: Study, label: str) -> dict[str, Any]:
    return (read_json(study.file(label, WANTED)) or {}).get("selection", {})


def _wanted(study: Study, label: str) -> list[str]:
    return (read_json(study.file(label, WANTED)) or {}).get("ids", [])


class AskingStage(Stage):
    model_key = "vlm"
    row = "model"
    baselines: ClassVar[ask.Baselines]

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.options = AskOptions.checked(settings)
        self.limit = checks.optional(checks.integer, "limit", settings["limit"], 1, 10**9)
        self.selection: dict[str, Any] = {"limit": self.limit} if self.limit else {}
        if settings["redo"]:
            raise ProbeError("redo is for encoders. Replies are never thrown away: choose another out.")
        if self.options.api.input_price is not None and sum(label.startswith("openai:") for label in self.labels) > 1:
            raise ProbeError("One price cannot stand for several hosted models. Run each with its own, into one out.")

    @classmethod
    def questions_folder(cls, study: Study) -> Path:
        return study.out / f"{study.stage}-questions"

    @abstractmethod
    def write_questions(self, folder: Path) -> None:
        """The images and manifest.json."""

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
    def grade(
        cls, study: Study, model: str, asked: list[Question], replies: dict[str, Line]
    ) -> dict[str, dict[str, Any]]:
        """One model's cube variables, by question id, for the questions that it has answered."""

    @classmethod
    def annotate(cls, study: Study, cube: "xr.Dataset") -> "xr.Dataset":
        """Adds the stage's own coordinates and attributes."""
        return cube

    def _questions(self) -> list[Question]:
        """The set is written once and then read, so that every model is shown the same bytes."""
        folder = self.questions_folder(self.study)
        with locked(self.study.parts.parent / f"{folder.name}.lock"):
            if not (folder / "manifest.json").exists():
                with replacing_folder(folder) as scratch:
                    self.write_questions(scratch)
        selected = self.select(self.read_questions(self.study))
        if not selected:
            raise ProbeError(f"No question in {folder} fits the selection.")
        return select_evenly(selected, self.limit)

    def _note_wanted(self, label: str, questions: list[Question]) -> None:
        wanted = {"ids": [question.id for question in questions], "selection": self.selection}
        write_json(self.study.file(label, WANTED), wanted)

    def prepare(self) -> None:
        questions = self._questions()
        for label in self.labels:
            self._check_settings(label)
            self._note_wanted(label, questions)

    def _check_settings(self, label: str) -> dict[str, Line]:
        replies = read_replies(replies_file(self.study, label))
        ask.check_unchanged(label, replies, "settings", self.options.affecting(label))
        if replies and label.startswith("hf:"):
            identity = dict(next(iter(replies.values()))["identity"])
            if self.options.model.precision != "auto":
                identity["precision"] = self.options.model.precision
            if Path(label[3:]).is_dir():
                identity["revision"] = hf_model.revision(hf_model.locate(label[3:]))
            ask.check_unchanged(label, replies, "identity", identity)
        return replies

    def is_done(self, label: str) -> bool:
        replies = self._check_settings(label)
        return all(question.id in replies for question in self._questions())

    def uses_gpu(self, label: str) -> bool:
        return label.startswith("hf:") and self.options.model.device != "cpu"

    def run(self, label: str, monitor: Monitor) -> None:
        questions = self._questions()
        self._note_wanted(label, questions)
        ask.ask_missing(label, questions, replies_file(self.study, label), self.options, self.baselines, monitor)

    @classmethod
    def expand(cls, value: object) -> list[str]:
        return ask.expand_specs(value, cls.baselines)

    @classmethod
    def fetch(cls, label: str) -> None:
        if label.startswith("hf:"):
            hf_model.locate(label[3:])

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
        """Grades every saved reply afresh. A question with no reply is NaN."""
        import numpy as np
        import xarray as xr

        from encoder_probe.store.cubes import column, previous_cube, stable_order, write_cube

        replies = all_replies(study)
        if not replies:
            return None
        asked = {question for lines in replies.values() for question in lines}
        asked.update(*(_wanted(study, label) for label in recorded_labels(study)))
        by_id = {question.id: question for question in cls.read_questions(study) if question.id in asked}
        previous = previous_cube(study.cube)
        models = stable_order(() if previous is None else previous.model.values, replies)
        ids = stable_order(() if previous is None else previous.question.values, by_id)

        variables: dict[str, Any] = {}
        for row, model in enumerate(models):
            lines = replies[model]
            graded = cls.grade(study, model, [by_id[key] for key in ids if key in lines], lines)
            for place, key in enumerate(ids):
                values = {name: lines[key][name] for name in USAGE} | graded[key] if key in lines else {}
                for name, value in values.items():
                    if name not in variables:
                        variables[name] = np.full((len(models), len(ids)), np.nan)
                    variables[name][row, place] = np.nan if value is None else value
        described = [cls.describe(by_id[key]) for key in ids]
        identities = [next(iter(replies[model].values()))["identity"] for model in models]
        cube = xr.Dataset(
            {name: (("model", "question"), values) for name, values in variables.items()},
            coords={
                "model": column(models),
                "question": column(ids),
                **{key: ("question", column([each[key] for each in described])) for key in described[0]},
                **{k: ("model", column([each.get(k, "") for each in identities])) for k in ("revision", "precision")},
            },
            attrs={"format_version": FORMAT_VERSION, "protocol": study.settings()},
        )
        cube = cls.annotate(study, cube)
        write_cube(cube, study.cube)
        return cube
