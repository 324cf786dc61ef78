"""A fixed set of questions: selecting and asking them, and grading the replies into a cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from encoder_probe.errors import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.asker import check_asked
from encoder_probe.models.vlm.reading import UNSCORED, why_unscored
from encoder_probe.monitor import Monitor
from encoder_probe.stages.vlm import VLM_VARIABLES, Assignment, V, VlmJob, facts_of_replies
from encoder_probe.stimuli.question import Question, select_evenly
from encoder_probe.store.files import holds_something, locked, replacing_folder
from encoder_probe.store.records import recorded_labels
from encoder_probe.store.replies import Replies, Reply, Wanted, all_replies, read_failures, replies_file, replies_of
from encoder_probe.store.schema import Schema, Variable, column, coordinate
from encoder_probe.store.study import Store

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Answers = list[tuple[Question, Reply]]
Values = dict[str, Any]

BY_QUESTION = ("model", "question")
_USAGE = {
    "seconds": Variable(BY_QUESTION, "time taken", "s"),
    "input_tokens": Variable(BY_QUESTION, "tokens of the request"),
    "output_tokens": Variable(BY_QUESTION, "tokens of the reply"),
    "cost": Variable(BY_QUESTION, "cost, with failed requests that were billed", "currency of the prices"),
    "schema_sent": Variable(BY_QUESTION, "whether the request had a JSON schema"),
}
QUESTION_VARIABLES = {
    **VLM_VARIABLES,
    **_USAGE,
    **{name: Variable(BY_QUESTION, f"whether it has no score: {cause}") for name, cause in UNSCORED.items()},
    "question": coordinate("question", "name of the question", blank="selected", chunk=4096),
    "group": coordinate("question", "group of related questions"),
    "truth": coordinate("question", "right answer"),
    "image": coordinate("question", "file of the image"),
}


def _stored_answers(row: "xr.Dataset") -> dict[Any, Any]:
    """Give the variables of a cube's row, by question."""
    own = row[[name for name, each in row.items() if each.dims == ("question",)]].reset_coords(drop=True)
    table = own.to_dataframe()
    return table[(table.notna() & (table != "")).any(axis=1)].to_dict("index")


def _as_variable(values: "pd.Series") -> Any:
    """Give numbers as floats, with NaN where there is none, and text with ""."""
    is_text = any(isinstance(each, str) for each in values)
    return values.fillna("").to_numpy(object) if is_text else values.to_numpy(float, na_value=float("nan"))


@dataclass(frozen=True)
class FollowUp(Generic[V]):
    """Work on a row after its questions are answered, such as judging the replies."""

    is_left: Callable[[Store, str, Wanted], bool]
    run: Callable[[VlmJob[V], Sequence[Question], Monitor], None]
    announce: Callable[[VlmJob[V]], None] = lambda _: None


@dataclass(frozen=True, kw_only=True)
class QuestionSet(Generic[V]):
    """The set is written once, so that all models see the same bytes."""

    write: Callable[[Path, V], None]  # the images and manifest.json, into a folder
    is_own: Callable[[Path, V], bool]  # whether a folder has the set that these settings would write
    read: Callable[[Path], list[Question]]
    select: Callable[[list[Question], V], list[Question]]  # before the limit
    describe: Callable[[Question], Values]  # the cube's coordinates along `question`
    arrays: Callable[[list[Question]], Values] = lambda _: {}  # further variables, which no model affects
    grade: Callable[[Store, str, Answers], list[Values]]  # one model's variables, for each answer
    # For a set whose images are drawn when they are first asked: draws them, and hashes what they show.
    draw: Callable[[Store, Sequence[Question]], Sequence[Question]] | None = None
    hash_of: Callable[[Path], str | None] = lambda _: None
    trained_on: Callable[[ModelSpec, V], list[str]] = lambda *_: []  # the groups that a model is not scored on
    follow_up: FollowUp[V] | None = None
    describe_row: Callable[[Store, str], Values] = lambda *_: {}  # further coordinates along `model`
    # The variables whose files, other than the replies, are gone. The cube's own values then stay.
    without_sources: Callable[[Store, str], Sequence[str]] = lambda *_: ()
    attributes: Callable[[], Values] = dict

    def check(self, store: Store, settings: V) -> None:
        # The folder and the replies can outlive the study's record of its settings.
        folder = store.questions
        if not holds_something(folder):
            if not store.settings() and all_replies(store):
                raise ProbeError(f"{store.out} has replies to questions that are gone. Choose another out.")
        elif not (folder / "manifest.json").exists():
            raise ProbeError(f"{folder} has no manifest.json, so it may be your own. Move it, or choose another out.")
        elif not self.is_own(folder, settings):
            raise ProbeError(f"{folder} has the questions of another seed, size or manifest. Choose another out.")

    def _drawn(self, store: Store, questions: Sequence[Question]) -> Sequence[Question]:
        return self.draw(store, questions) if self.draw else questions

    def prepare(self, store: Store, settings: V) -> None:
        with locked(store.questions_lock):
            if not (store.questions / "manifest.json").exists():
                with replacing_folder(store.questions, keep_existing=True) as scratch:
                    self.write(scratch, settings)
        if not settings.vlm:  # the command is then for the images themselves
            self._drawn(store, select_evenly(self.select(self.read(store.questions), settings), settings.limit))

    def stimuli_hash(self, store: Store) -> str:
        folder = store.questions
        return self.hash_of(folder) or sha256("".join(sorted({each.sha256 for each in self.read(folder)})))

    def _select_for(self, job: VlmJob[V], trained_on: set[str]) -> list[Question]:
        folder = job.store.questions
        selected = self.select(self.read(folder), job.settings)
        if job.model.backend == "hf" and job.asker.options.generation.mode == "options":
            selected = [question for question in selected if question.options]
        if not selected:
            raise ProbeError(f"No question in {folder} fits the selection.")
        unseen = [question for question in selected if question.group not in trained_on]
        if not unseen:
            raise ProbeError("The adapter was trained on all of these plates. Use another plates.seed, in another out.")
        return select_evenly(unseen, job.settings.limit)

    def assign(self, job: VlmJob[V]) -> Assignment:
        trained_on = self.trained_on(job.model, job.settings)
        questions = self._select_for(job, set(trained_on))
        on_disk = [question for question in questions if question.image_sha256 or not self.draw]
        check_asked(on_disk, job.asker.replies)
        selection = {key: value for key, value in job.settings.selection().items() if value is not None}
        wanted = Wanted(selection, [question.id for question in questions], trained_on)
        return Assignment(wanted, questions)

    def announce(self, job: VlmJob[V], assignment: Assignment) -> None:
        if self.draw:
            drawn = self.draw(job.store, assignment.questions)  # now, and not in a job that holds a GPU
            check_asked(drawn, replies_of(job.store, job.model.label))  # `assign` could not check the new images
        if self.follow_up:
            self.follow_up.announce(job)

    def tally(self, store: Store, label: str, wanted: Wanted) -> tuple[int, int]:
        ids = wanted.ids or ()
        return len(replies_of(store, label).keys() & ids), len(ids)

    def is_complete(self, store: Store, label: str, wanted: Wanted) -> bool:
        answered, total = self.tally(store, label, wanted)
        return 0 < answered == total and not (self.follow_up and self.follow_up.is_left(store, label, wanted))

    def ask(self, job: VlmJob[V], assignment: Assignment, monitor: Monitor) -> None:
        questions = self._drawn(job.store, assignment.questions)
        job.asker.ask(questions, monitor.progress)
        job.release_asker()  # a follow-up may need the memory for another model
        if self.follow_up:
            self.follow_up.run(job, questions, monitor)

    def _graded(self, store: Store, label: str, replies: Replies, questions: dict[str, Question]) -> dict[str, Values]:
        """Give one model's variables, by question."""
        check_asked(questions.values(), replies)
        trained = set(Wanted.read(store, label).trained_on)
        asked = [
            (each, replies[key]) for key, each in questions.items() if key in replies and each.group not in trained
        ]
        found = {}
        for is_answer in (True, False):  # apart, since one reply's grade may depend on the others
            answers = [(question, reply) for question, reply in asked if bool(why_unscored(reply)) != is_answer]
            for (question, reply), grades in zip(answers, self.grade(store, label, answers), strict=True):
                values = {name: getattr(reply, name) for name in _USAGE}
                values |= {name: why_unscored(reply) == name for name in UNSCORED}
                found[question.id] = values | (grades if is_answer else dict.fromkeys(grades))
        for failure in read_failures(replies_file(store, label)):
            values = found.setdefault(failure.question, {name: name == "errored" for name in UNSCORED})
            if failure.cost is not None and (values["errored"] or values["cost"] is not None):
                values["cost"] = values.get("cost", 0) + failure.cost
        return found

    def _row(
        self, store: Store, label: str, replies: Replies, questions: dict[str, Question], stored: "xr.Dataset | None"
    ) -> tuple[dict[str, Values], Values]:
        """Give a model's variables by question and its coordinates, with what only its `stored` row still has."""
        graded = self._graded(store, label, replies, questions)
        facts: Values = {}
        if replies:
            schemas = [(reply, questions[key].schema if key in questions else None) for key, reply in replies.items()]
            facts = facts_of_replies(schemas) | self.describe_row(store, label)
        if stored is None:
            return graded, facts
        kept = self.without_sources(store, label)
        for key, values in _stored_answers(stored).items():
            if key in replies and key in graded and not any(graded[key][cause] for cause in UNSCORED):
                graded[key] |= {name: values[name] for name in kept if name in values}
            elif key not in replies and values.get("errored") != 1:
                graded[key] = values
        for name, each in stored.coords.items():
            if not each.dims and name != "model" and (name in kept or not replies):
                facts[str(name)] = each.item()
        return graded, facts

    def collect(self, store: Store, schema: Schema) -> "xr.Dataset | None":
        """Grade every saved reply afresh. A question with no reply, or with one that is no answer, is NaN."""
        import pandas as pd

        from encoder_probe.store.cubes import previous_cube, stable_order

        if not (replies := all_replies(store)):
            return None
        previous = previous_cube(store.cube)
        stored = {} if previous is None else {label: previous.sel(model=label) for label in previous.model.values}
        stored_ids = {} if previous is None else dict.fromkeys(previous.question.values)
        wanted = (Wanted.read(store, label).ids or () for label in recorded_labels(store))
        asked = set().union(*replies.values(), *wanted)
        questions = [each for each in self.read(store.questions) if each.id in asked or each.id in stored_ids]
        by_id = {each.id: each for each in self._drawn(store, questions)}
        cells: dict[tuple[str, str], Values] = {}
        facts = {}
        for label in stable_order(stored, [*stored, *replies]):
            graded, facts[label] = self._row(store, label, replies.get(label, {}), by_id, stored.get(label))
            cells |= {(label, key): values for key, values in graded.items()}
            asked |= graded.keys()
        ids = stable_order(stored_ids, (key for key in by_id if key in asked))
        table = pd.DataFrame.from_dict(cells, "index", object).reindex(pd.MultiIndex.from_product([list(facts), ids]))
        values = {name: _as_variable(table[name]).reshape(len(facts), -1) for name in table}
        described = [{"question": key} | self.describe(by_id[key]) for key in ids]
        values |= {name: column([each[name] for each in described]) for name in described[0]}
        values |= self.arrays([by_id[key] for key in ids])
        return schema.cube(values, facts, store.settings()).assign_attrs(self.attributes())
