"""What the experiments on a fixed set of questions share: selecting, asking, resuming, and grading into a cube."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.vlm_base.reply_experiment import ReplyExperiment
from encoder_probe.hashing import sha256
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.asker import unanswered
from encoder_probe.models.vlm.reading import UNSCORED, final_text, mode_of_row, why_unscored
from encoder_probe.models.vlm.served import served_facts
from encoder_probe.stage.monitor import Monitor
from encoder_probe.stimuli.question import Question, select_evenly
from encoder_probe.store.atomic import replacing_folder
from encoder_probe.store.changes import copy_new
from encoder_probe.store.locks import locked
from encoder_probe.store.ownership import holds_something
from encoder_probe.store.records import Status, recorded_labels
from encoder_probe.store.replies import (
    Line,
    all_replies,
    failures_file,
    read_lines,
    replies_file,
)
from encoder_probe.store.study import FORMAT_VERSION

if TYPE_CHECKING:
    import xarray as xr

USAGE = ("seconds", "input_tokens", "output_tokens", "cost", "schema_sent")


class VlmExperiment(ReplyExperiment):
    def check(self) -> None:
        super().check()
        # The folder and the replies can outlive the study's record of its settings.
        folder = self.questions_folder()
        if holds_something(folder):
            if not (folder / "manifest.json").exists():
                raise ProbeError(
                    f"{folder} has no manifest.json, so it may be your own. Move it, or choose another out."
                )
            if not self.has_own_questions(folder):
                raise ProbeError(f"{folder} has the questions of another seed, size or manifest. Choose another out.")
        elif not self.study.settings() and all_replies(self.study):
            raise ProbeError(f"{self.study.out} has replies to questions that are gone. Choose another out.")

    def questions_folder(self) -> Path:
        return self.study.out / f"{self.study.stage}-questions"

    def questions_lock(self) -> Path:
        return self.study.parts.parent / f"{self.questions_folder().name}.lock"

    @abstractmethod
    def write_questions(self, folder: Path) -> None:
        """The images and manifest.json."""

    @abstractmethod
    def has_own_questions(self, folder: Path) -> bool:
        """Whether `folder` holds the set that these settings would write."""

    @abstractmethod
    def read_questions(self) -> list[Question]: ...

    @abstractmethod
    def select(self, questions: list[Question]) -> list[Question]:
        """Those that the settings ask for, before the limit."""

    @abstractmethod
    def describe(self, question: Question) -> dict[str, Any]:
        """The cube's coordinates along `question`."""

    @abstractmethod
    def grade(self, model: str, answers: list[tuple[Question, Line]]) -> list[dict[str, Any]]:
        """One model's cube variables, for each question that it has answered. A line's text is its final text."""

    def drawn(self, questions: list[Question]) -> list[Question]:
        """With their images on disk, for a set that draws them only when they are asked."""
        return questions

    def trained_groups(self, model: ModelSpec) -> list[str]:
        """List the groups of questions that it was trained on, and so is not scored on."""
        return []

    def describe_model(self, label: str) -> dict[str, Any]:
        """Further coordinates along `model`."""
        return {}

    def without_sources(self, label: str) -> Sequence[str]:
        """List the variables whose files, other than the replies, are gone. The cube's own values then stay."""
        return ()

    def attributes(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "protocol": self.study.settings()}

    def questions(self, left_out: Collection[str] = (), *, choices_only: bool = False) -> list[Question]:
        """Select those outside the groups `left_out`. The set is written once, so all models see the same bytes."""
        folder = self.questions_folder()
        with locked(self.questions_lock()):
            if not (folder / "manifest.json").exists():
                with replacing_folder(folder, keep_existing=True) as scratch:
                    self.write_questions(scratch)
        if not (selected := [each for each in self.select(self.read_questions()) if each.options or not choices_only]):
            raise ProbeError(f"No question in {folder} fits the selection.")
        if not (selected := [question for question in selected if question.group not in left_out]):
            raise ProbeError("The adapter was trained on all of these plates. Use another plates.seed, in another out.")
        return self.drawn(select_evenly(selected, self.settings.limit))

    def _questions_for(self, model: ModelSpec) -> list[Question]:
        by_options = model.backend == "hf" and self.asker(model).options.generation.mode == "options"
        return self.questions(set(self.trained_groups(model)), choices_only=by_options)

    def _wanted_now(self, model: ModelSpec) -> dict[str, Any]:
        selection = {key: value for key, value in self.settings.selection().items() if value is not None}
        ids, trained = [question.id for question in self._questions_for(model)], self.trained_groups(model)
        return {"ids": ids, "selection": selection} | ({"trained_on": trained} if trained else {})

    def is_complete(self, label: str, ids: list[str], selection: dict[str, Any]) -> bool:
        return bool(ids) and self.replies(label).keys() >= set(ids)

    def prepare(self) -> None:
        self.questions()
        for model in self.models:  # a refusal must come before any model's status changes
            self.is_done(model)
        for model in self.models:
            self._want(model.label, self._wanted_now(model))
            if self.trained_groups(model):
                say(f"{model.label}: the plates that it was trained on are left out.", error=True)

    def is_done(self, model: ModelSpec) -> bool:
        missing, wanted = unanswered(self._questions_for(model), self.asker(model).replies), self._wanted_now(model)
        return not missing and self.is_complete(model.label, wanted["ids"], wanted["selection"])

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        self._want(model.label, self._wanted_now(model))
        self.asker(model).ask(self._questions_for(model), monitor.progress)

    def stimuli_hash(self) -> str:
        return sha256("".join(sorted({each.sha256 for each in self.read_questions()})))

    def has_result(self, label: str) -> bool:
        wanted = self._wanted(label)
        return self.is_complete(label, wanted["ids"], wanted["selection"])

    def status(self, label: str) -> Status:
        status, ids = super().status(label), self._wanted(label)["ids"]
        tally = f"[{len(self.replies(label).keys() & ids)} of {len(ids)} answered]"
        return Status(status.state, f"{status.detail} {tally}".strip() if ids else "")

    def own_files(self) -> list[str]:
        return [*super().own_files(), self.questions_folder().name]

    def merge_shared(self, source: Self) -> None:
        if not self.questions_folder().exists():
            copy_new(source.questions_folder(), self.questions_folder())

    def _rows(self, model: str, lines: dict[str, Line], questions: dict[str, Question]) -> dict[str, dict[str, Any]]:
        """One model's cube variables, by question."""
        unanswered(list(questions.values()), lines)
        trained = set(self._wanted(model).get("trained_on", ()))  # which a release up to 0.6 has asked
        keys = [key for key, question in questions.items() if key in lines and question.group not in trained]
        causes = {key: why_unscored(lines[key]) for key in keys}
        rows = {}
        for is_answer in (True, False):  # apart, since one reply's grade may depend on the others
            keys = [key for key, cause in causes.items() if bool(cause) != is_answer]
            answers = [
                (questions[key], lines[key] | {"text": final_text(lines[key]), "raw": lines[key]["text"]})
                for key in keys
            ]
            for key, grades in zip(keys, self.grade(model, answers), strict=True):
                rows[key] = {name: lines[key].get(name) for name in USAGE}
                rows[key] |= {name: causes[key] == name for name in UNSCORED}
                rows[key] |= grades if is_answer else dict.fromkeys(grades)
        for failure in read_lines(failures_file(replies_file(self.study, model))):
            row = rows.setdefault(failure["question"], {name: name == "errored" for name in UNSCORED})
            if failure["cost"] is not None and (row["errored"] or row["cost"] is not None):
                row["cost"] = row.get("cost", 0) + failure["cost"]
        return rows

    def _keep_stored(self, rows: dict[str, dict[str, Any]], stored: "xr.Dataset", lines: dict[str, Line]) -> None:
        """Add to a model's `rows` what only its `stored` row of the cube still has."""
        table = stored.reset_coords(drop=True).to_dataframe().dropna(how="all")
        kept = [name for name in self.without_sources(stored.model.item()) if name in table]
        for key, values in table.to_dict("index").items():
            if key in lines and key in rows and not any(rows[key][cause] for cause in UNSCORED):
                rows[key] |= {name: values[name] for name in kept}
            elif key not in lines and values.get("errored") != 1:
                rows[key] = values

    def _describe_model(self, label: str, lines: dict[str, Line], questions: dict[str, Question]) -> dict[str, Any]:
        first = next(iter(lines.values()))
        mode = mode_of_row((line, questions[key].schema if key in questions else None) for key, line in lines.items())
        facts = {key: first["identity"].get(key, "") for key in ("revision", "precision", "tower_precision")}
        return facts | {"mode": mode} | served_facts(lines.values()) | self.describe_model(label)

    def collect(self) -> "xr.Dataset | None":
        """Grade every saved reply afresh. A question with no reply, or with one that is no answer, is NaN."""
        import pandas as pd
        import xarray as xr

        from encoder_probe.store.cubes import column, previous_cube, stable_order

        if not (replies := all_replies(self.study)):
            return None
        previous = previous_cube(self.study.cube)
        stored = {} if previous is None else {label: previous.sel(model=label) for label in previous.model.values}
        stored_ids = {} if previous is None else dict.fromkeys(previous.question.values)
        asked = set().union(*replies.values(), *(self._wanted(label)["ids"] for label in recorded_labels(self.study)))
        questions = [each for each in self.read_questions() if each.id in asked or each.id in stored_ids]
        by_id = {each.id: each for each in self.drawn(questions)}
        rows, described = {}, {}
        for label in stable_order(stored, [*stored, *replies]):
            lines = replies.get(label, {})
            rows[label] = self._rows(label, lines, by_id)
            described[label] = self._describe_model(label, lines, by_id) if lines else {}
            if label in stored:
                self._keep_stored(rows[label], stored[label], lines)
                own = {str(name): each.item() for name, each in stored[label].coords.items() if not each.dims}
                kept = own.keys() - {"model"} if not lines else own.keys() & {*self.without_sources(label)}
                described[label] |= {name: own[name] for name in kept}
            asked |= rows[label].keys()
        ids = stable_order(stored_ids, (key for key in by_id if key in asked))
        cells = {(label, key): row for label, own_rows in rows.items() for key, row in own_rows.items()}
        table = pd.DataFrame.from_dict(cells, "index", float).reindex(pd.MultiIndex.from_product([list(rows), ids]))
        along = {"question": [self.describe(by_id[key]) for key in ids], "model": list(described.values())}
        facts = {
            key: (dim, column([entry.get(key) for entry in entries]))
            for dim, entries in along.items()
            for key in dict.fromkeys(key for entry in entries for key in entry)
        }
        return xr.Dataset(
            {name: (("model", "question"), table[name].values.reshape(len(rows), -1)) for name in table},
            coords={"model": column(list(rows)), "question": column(ids), **facts},
            attrs=self.attributes(),
        )
