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
from encoder_probe.store.replies import (
    Failure,
    Replies,
    Reply,
    Wanted,
    all_replies,
    read_failures,
    replies_file,
    replies_of,
)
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
    """Give the variables of a cube's row by question, for the questions that have any."""
    names = [name for name, variable in row.items() if variable.dims == ("question",)]
    table = row[names].reset_coords(drop=True).to_dataframe()
    is_filled = table.notna() & (table != "")
    return table[is_filled.any(axis=1)].to_dict("index")


def _as_variable(values: "pd.Series") -> Any:
    """Make an array of text, where a missing value is "", or else of floats, where it is NaN."""
    if any(isinstance(value, str) for value in values):
        return values.fillna("").to_numpy(object)
    return values.to_numpy(float, na_value=float("nan"))


def _as_variables(graded: dict[str, dict[str, Values]], ids: Sequence[str]) -> Values:
    """Turn the values by model and question into a model × question array for each variable."""
    import pandas as pd

    cells: dict[tuple[str, str], Values] = {}
    for label, by_question in graded.items():
        cells |= {(label, question_id): values for question_id, values in by_question.items()}
    every_cell = pd.MultiIndex.from_product([list(graded), ids])
    table = pd.DataFrame.from_dict(cells, "index", object).reindex(every_cell)
    return {name: _as_variable(table[name]).reshape(len(graded), -1) for name in table}


def _usage_of(reply: Reply) -> Values:
    """Give the variables that need no grader: what a reply took, and why it has no score, if it has none."""
    usage = {name: getattr(reply, name) for name in _USAGE}
    return usage | {cause: why_unscored(reply) == cause for cause in UNSCORED}


def _add_failures(graded: dict[str, Values], failures: Sequence[Failure]) -> None:
    """Mark the questions whose requests all failed, and add the cost of failed requests that were billed."""
    for failure in failures:
        errored = {cause: cause == "errored" for cause in UNSCORED}
        values = graded.setdefault(failure.question, errored)
        if failure.cost is None:
            continue
        if values["errored"] or values["cost"] is not None:  # an unknown cost stays unknown
            values["cost"] = values.get("cost", 0) + failure.cost


def _restore_answers(graded: dict[str, Values], replies: Replies, stored: "xr.Dataset", lost: Sequence[str]) -> None:
    """Take from the stored row what the files no longer give: the `lost` variables, and whole answers."""
    for question_id, values in _stored_answers(stored).items():
        if question_id not in replies:
            if values.get("errored") != 1:
                graded[question_id] = values
        elif question_id in graded:
            is_scored = not any(graded[question_id][cause] for cause in UNSCORED)
            if is_scored:
                graded[question_id] |= {name: values[name] for name in lost if name in values}


def _stored_facts(stored: "xr.Dataset") -> Values:
    """Give a stored row's coordinates along `model`, other than its label."""
    return {str(name): value.item() for name, value in stored.coords.items() if not value.dims and name != "model"}


@dataclass(frozen=True)
class FollowUp(Generic[V]):
    """Work on a row after its questions are answered, such as judging the replies."""

    is_left: Callable[[Store, str, Wanted], bool]
    run: Callable[[VlmJob[V], Sequence[Question], Monitor], None]
    announce: Callable[[VlmJob[V]], None] = lambda _: None


@dataclass(frozen=True, kw_only=True)
class QuestionSet(Generic[V]):
    """A stage's fixed questions. They are written to the study once, so that all models see the same bytes."""

    write: Callable[[Path, V], None]  # the images and manifest.json, into a folder
    matches: Callable[[Path, V], bool]  # whether a folder has the set that these settings would write
    read: Callable[[Path], list[Question]]
    select: Callable[[list[Question], V], list[Question]]  # before the limit
    describe: Callable[[Question], Values]  # the cube's coordinates along `question`
    arrays: Callable[[list[Question]], Values] = lambda _: {}  # further variables, which no model affects
    grade: Callable[[Store, str, Answers], list[Values]]  # one model's variables, for each answer
    # Only for a set whose images are drawn on first use. `draw` draws them, and `hash_of` hashes what they show.
    draw: Callable[[Store, Sequence[Question]], Sequence[Question]] | None = None
    hash_of: Callable[[Path], str | None] = lambda _: None
    trained_on: Callable[[ModelSpec, V], list[str]] = lambda *_: []  # the groups that a model is not scored on
    follow_up: FollowUp[V] | None = None
    describe_row: Callable[[Store, str], Values] = lambda *_: {}  # further coordinates along `model`
    # The variables that come from other files than the replies, where those are gone. The stored cube's values stay.
    lost_variables: Callable[[Store, str], Sequence[str]] = lambda *_: ()
    attributes: Callable[[], Values] = dict

    def check(self, store: Store, settings: V) -> None:
        # The folder and the replies can outlive the study's record of its settings.
        folder = store.questions
        if not holds_something(folder):
            if not store.settings() and all_replies(store):
                raise ProbeError(f"{store.out} has replies to questions that are gone. Choose another out.")
        elif not (folder / "manifest.json").exists():
            raise ProbeError(f"{folder} has no manifest.json, so it may be your own. Move it, or choose another out.")
        elif not self.matches(folder, settings):
            raise ProbeError(f"{folder} has the questions of another seed, size or manifest. Choose another out.")

    def _drawn(self, store: Store, questions: Sequence[Question]) -> Sequence[Question]:
        return self.draw(store, questions) if self.draw else questions

    def prepare(self, store: Store, settings: V) -> None:
        with locked(store.questions_lock):
            if not (store.questions / "manifest.json").exists():
                with replacing_folder(store.questions, keep_existing=True) as scratch:
                    self.write(scratch, settings)
        if not settings.vlm:  # a command without a model is for the images themselves
            selected = self.select(self.read(store.questions), settings)
            self._drawn(store, select_evenly(selected, settings.limit))

    def stimuli_hash(self, store: Store) -> str:
        if digest := self.hash_of(store.questions):
            return digest
        hashes = {question.sha256 for question in self.read(store.questions)}
        return sha256("".join(sorted(hashes)))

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
        if answered == 0 or answered < total:
            return False
        return self.follow_up is None or not self.follow_up.is_left(store, label, wanted)

    def ask(self, job: VlmJob[V], assignment: Assignment, monitor: Monitor) -> None:
        questions = self._drawn(job.store, assignment.questions)
        job.asker.ask(questions, monitor.progress)
        job.release_asker()  # a follow-up may need the memory for another model
        if self.follow_up:
            self.follow_up.run(job, questions, monitor)

    def _graded(self, store: Store, label: str, replies: Replies, questions: dict[str, Question]) -> dict[str, Values]:
        """Give one model's variables, by question."""
        check_asked(questions.values(), replies)
        trained_on = set(Wanted.read(store, label).trained_on)
        scored: Answers = []
        unscored: Answers = []
        for question in questions.values():
            if question.id not in replies or question.group in trained_on:
                continue
            reply = replies[question.id]
            if why_unscored(reply):
                unscored.append((question, reply))
            else:
                scored.append((question, reply))

        # A grade may depend on the model's other replies, so the two kinds are graded apart.
        graded = {}
        for (question, reply), grades in zip(scored, self.grade(store, label, scored), strict=True):
            graded[question.id] = _usage_of(reply) | grades
        for (question, reply), grades in zip(unscored, self.grade(store, label, unscored), strict=True):
            graded[question.id] = _usage_of(reply) | dict.fromkeys(grades)  # the same variables, with no values
        _add_failures(graded, read_failures(replies_file(store, label)))
        return graded

    def _facts(self, store: Store, label: str, replies: Replies, questions: dict[str, Question]) -> Values:
        """Give one model's coordinates."""
        if not replies:
            return {}
        with_schemas = []
        for question_id, reply in replies.items():
            question = questions.get(question_id)
            with_schemas.append((reply, question.schema if question else None))
        return facts_of_replies(with_schemas) | self.describe_row(store, label)

    def _row(
        self, store: Store, label: str, replies: Replies, questions: dict[str, Question], stored: "xr.Dataset | None"
    ) -> tuple[dict[str, Values], Values]:
        """Give a model's variables by question, and its coordinates. What only its `stored` row still has is kept."""
        graded = self._graded(store, label, replies, questions)
        facts = self._facts(store, label, replies, questions)
        if stored is not None:
            lost = self.lost_variables(store, label)
            _restore_answers(graded, replies, stored, lost)
            facts |= {name: value for name, value in _stored_facts(stored).items() if name in lost or not replies}
        return graded, facts

    def _described(self, questions: list[Question]) -> Values:
        """Give the coordinates along `question`, and the variables that no model affects."""
        descriptions = [{"question": question.id} | self.describe(question) for question in questions]
        coordinates = {}
        for name in descriptions[0]:
            coordinates[name] = column([description[name] for description in descriptions])
        return coordinates | self.arrays(questions)

    def collect(self, store: Store, schema: Schema) -> "xr.Dataset | None":
        """Grade every saved reply afresh. A question with no reply, or with one that cannot be scored, is NaN."""
        from encoder_probe.store.cubes import previous_cube, stable_order

        replies = all_replies(store)
        if not replies:
            return None
        stored_rows = {}
        stored_ids = {}
        if (previous := previous_cube(store.cube)) is not None:
            stored_rows = {label: previous.sel(model=label) for label in previous.model.values}
            stored_ids = dict.fromkeys(previous.question.values)

        asked_ids: set[str] = set().union(*replies.values())
        for label in recorded_labels(store):
            asked_ids.update(Wanted.read(store, label).ids or ())
        needed_ids = asked_ids.union(stored_ids)
        needed = [question for question in self.read(store.questions) if question.id in needed_ids]
        questions = {question.id: question for question in self._drawn(store, needed)}

        graded = {}
        facts = {}
        for label in stable_order(stored_rows, [*stored_rows, *replies]):
            row_replies = replies.get(label, {})
            graded[label], facts[label] = self._row(store, label, row_replies, questions, stored_rows.get(label))
            asked_ids.update(graded[label])

        ids = stable_order(stored_ids, [question_id for question_id in questions if question_id in asked_ids])
        values = _as_variables(graded, ids)
        values |= self._described([questions[question_id] for question_id in ids])
        return schema.cube(values, facts, store.settings()).assign_attrs(self.attributes())
