"""A stage on VLMs. A row is a file of replies. No question is asked twice, and no reply is thrown away."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, final

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.asker import Asker, Baselines
from encoder_probe.models.vlm.reading import mode_of_row
from encoder_probe.monitor import Monitor
from encoder_probe.scores.score import Score
from encoder_probe.sections.section import Section
from encoder_probe.stage_settings.vlm import VlmSettings
from encoder_probe.stages.plan import Plan, Step
from encoder_probe.stimuli.question import Question
from encoder_probe.store.records import Record, Status
from encoder_probe.store.replies import Reply, Wanted, replies_file, replies_of, served_facts
from encoder_probe.store.schema import Schema, coordinate
from encoder_probe.store.study import Layout, Store
from encoder_probe.wording import count

if TYPE_CHECKING:
    import xarray as xr

V = TypeVar("V", bound=VlmSettings)


def facts_of_replies(asked: Sequence[tuple[Reply, dict[str, Any] | None]]) -> dict[str, str]:
    """Give the coordinates that say how a row was answered. `asked` has each reply with its question's schema."""
    replies = [reply for reply, _ in asked]
    facts = {key: replies[0].identity.get(key, "") for key in ("revision", "precision", "tower_precision")}
    return facts | {"mode": mode_of_row(asked)} | served_facts(replies)


VLM_VARIABLES = {
    "model": coordinate("model", "label of the row"),
    "mode": coordinate("model", "how the replies were decoded"),
    "revision": coordinate("model", "revision of a local model's weights"),
    "precision": coordinate("model", "arithmetic of a local model"),
    "tower_precision": coordinate("model", "arithmetic of its vision tower, if another"),
    "served_model": coordinate("model", "model that the server named"),
    "provider": coordinate("model", "providers that the server named"),
    "system_fingerprint": coordinate("model", "fingerprints that the server named"),
}


@dataclass
class VlmJob(Generic[V]):
    """One model's row under one command. Each plan has a new one, since another run may have added replies."""

    store: Store
    settings: V
    model: ModelSpec
    baselines: Baselines

    @cached_property
    def asker(self) -> Asker:
        """The row's asker. Making it reads the saved replies, and refuses all that it can without loading the model."""
        path = replies_file(self.store, self.model.label)
        return Asker(self.model, self.settings, path, self.baselines, self.store.hashes)

    def release_asker(self) -> None:
        """Free the asker, and any model that it has loaded. The next use of `asker` makes a new one."""
        del self.asker


@dataclass(frozen=True)
class Assignment:
    """What one command asks of one model."""

    wanted: Wanted  # the part that is stored
    questions: Sequence[Question] = ()  # empty where the next question depends on the last reply


@dataclass(frozen=True, kw_only=True)
class VlmPlan(Plan):
    """A plan with the job and the questions that it was made for, so that running it need not select them again."""

    job: VlmJob[Any]
    assignment: Assignment


class Questions(Protocol[V]):
    """What a stage asks: a `QuestionSet`, or a module of these functions where questions depend on replies."""

    def check(self, store: Store, settings: V) -> None:
        """Refuse a study whose questions or replies are of other settings."""

    def prepare(self, store: Store, settings: V) -> None:
        """Write what all the models are asked."""

    def stimuli_hash(self, store: Store) -> str: ...

    def assign(self, job: VlmJob[V]) -> Assignment:
        """Select what the command asks of a model, without writing anything."""

    def announce(self, job: VlmJob[V], assignment: Assignment) -> None:
        """Get ready for a model that is not done, before any task starts."""

    def tally(self, store: Store, label: str, wanted: Wanted) -> tuple[int, int]:
        """Count the questions that are answered, and all that are wanted."""

    def is_complete(self, store: Store, label: str, wanted: Wanted) -> bool: ...

    def ask(self, job: VlmJob[V], assignment: Assignment, monitor: Monitor) -> None:
        """Ask the questions that have no reply yet, and do any work that follows them."""

    def collect(self, store: Store, schema: Schema) -> "xr.Dataset | None": ...


@final
@dataclass(frozen=True)
class VlmStage(Generic[V]):
    """An experiment on VLMs."""

    name: str
    settings: type[V]
    schema: Schema
    layout: Layout
    questions: Questions[V]
    baselines: Baselines
    title: str
    purpose: str  # one line, for --help
    scores: "Callable[[xr.Dataset], Iterable[Score]]"
    remarks: "Callable[[xr.Dataset], str]"  # what the finding says besides the scores
    section: "Callable[[Store, xr.Dataset], Section]"
    faults: "Callable[[xr.Dataset], dict[str, str]] | None" = None  # for the gate, by label; "" for a sound row
    check_more: Callable[[Store, V], None] | None = None  # the stage's own reasons to refuse a command
    take_in: Callable[[Store, V], None] | None = None  # imports the user's files, before any task
    conclude: Callable[[Store, V, bool], None] | None = None  # writes files at the end; True if every model is done
    more_warnings: "Callable[[xr.Dataset], list[str]] | None" = None

    opening: ClassVar[None] = None  # only stages on encoders give advice
    model_key: ClassVar[str] = "vlm"
    source: ClassVar[str] = ""

    def store(self, out: Path) -> Store:
        return Store(out, self.name, self.layout, self.settings().shared())

    def shared(self, settings: V) -> dict[str, Any]:
        return settings.shared()

    def stimuli_hash(self, store: Store) -> str:
        return self.questions.stimuli_hash(store)

    def _refuse_lost_replies(self, store: Store, models: Sequence[ModelSpec]) -> None:
        without_replies = {model.label for model in models if not replies_of(store, model.label)}
        if not without_replies or not store.cube.exists():
            return
        from encoder_probe.store.cubes import stored_rows

        if lost := without_replies & set(stored_rows(store) or ()):
            raise ProbeError(
                f"{store.cube} has scores of {min(lost)}, whose replies are gone. Copy "
                f"{store.folder('replies').name} in to go on with it, or choose another label or out."
            )

    def check(self, settings: V, models: Sequence[ModelSpec]) -> None:
        """Refuse what cannot run, and write nothing."""
        if not models and settings.needs_model:
            raise ProbeError("Name a model: vlm=hf:HuggingFaceTB/SmolVLM-256M-Instruct, or vlm=baselines.")
        if settings.redo:
            raise ProbeError("redo is for encoders. Replies are never thrown away: choose another out.")
        hosted = [model for model in models if model.backend == "openai"]
        if settings.api.input_price is not None and len(hosted) > 1:
            raise ProbeError("One price cannot stand for several hosted models. Run each with its own, into one out.")
        for model in models:
            settings.check_for(model)
        store = self.store(settings.out)
        self._refuse_lost_replies(store, models)
        if self.check_more:
            self.check_more(store, settings)
        self.questions.check(store, settings)

    def pin(self, settings: V, models: Sequence[ModelSpec]) -> None:
        """Create the study with these settings and their questions, or check that it has them."""
        store = self.store(settings.out)
        store.pin(settings.shared())
        self.questions.prepare(store, settings)
        store.pin_stimuli(self.stimuli_hash(store))

    def prepare(self, settings: V, models: Sequence[ModelSpec]) -> list[Plan]:
        """Get the rows ready, once for a sweep and before any task. Return each model's plan."""
        store = self.store(settings.out)
        if self.take_in:
            self.take_in(store, settings)
        plans = []
        for model in models:  # any refusal must come before a model's status changes
            plan = self._plan_or_raise(settings, model)
            plan.job.release_asker()  # it holds all of the row's replies
            plans.append(plan)
        for model, plan in zip(models, plans, strict=True):
            wanted = plan.assignment.wanted
            wanted.save(store, model.label)
            if wanted.trained_on:
                notice(f"{model.label}: the plates that it was trained on are left out.")
            if not plan.is_finished:
                self.questions.announce(plan.job, plan.assignment)
        return [Plan(plan.step) for plan in plans]  # without the questions: a task selects its own, under its lock

    def _plan_or_raise(self, settings: V, model: ModelSpec) -> VlmPlan:
        job = VlmJob(self.store(settings.out), settings, model, self.baselines)
        has_replies = bool(job.asker.replies)
        assignment = self.questions.assign(job)
        if self.questions.is_complete(job.store, model.label, assignment.wanted):
            step = Step.SKIP
        elif has_replies:
            step = Step.RESUME
        else:
            step = Step.START
        return VlmPlan(step, job=job, assignment=assignment)

    def plan(self, settings: V, model: ModelSpec) -> Plan:
        try:
            return self._plan_or_raise(settings, model)
        except ProbeError as error:
            return Plan(Step.REFUSE, str(error), type(error))

    def run(self, plan: Plan, monitor: Monitor) -> None:
        """Ask what is left. The plan must have been made under the row's lock."""
        assert isinstance(plan, VlmPlan)
        plan.assignment.wanted.save(plan.job.store, plan.job.model.label)
        self.questions.ask(plan.job, plan.assignment, monitor)

    def status(self, store: Store, label: str) -> Status:
        wanted = Wanted.read(store, label)
        status = Record(store, label).status(has_result=self.questions.is_complete(store, label, wanted))
        answered, total = self.questions.tally(store, label, wanted)
        if not total:
            return Status(status.state, "")
        return Status(status.state, f"{status.detail} [{answered} of {total} answered]".strip())

    def collect(self, store: Store) -> "xr.Dataset | None":
        return self.questions.collect(store, self.schema)

    def warnings(self, cube: "xr.Dataset") -> list[str]:
        """List what the scores leave out, for the terminal and the report."""
        from encoder_probe.sections.vlm import serving_warnings, unscored_warnings

        warnings = [*unscored_warnings(cube), *serving_warnings(cube)]
        if self.more_warnings:
            warnings += self.more_warnings(cube)
        return warnings

    def work(self, settings: V, models: Sequence[ModelSpec]) -> str:
        """Say how much these models have to do, once they are prepared."""
        store = self.store(settings.out)
        unanswered = 0
        for model in models:
            answered, total = self.questions.tally(store, model.label, Wanted.read(store, model.label))
            unanswered += total - answered
        return f"{count(unanswered, 'question')} in all"

    def section_of(self, store: Store, cube: "xr.Dataset") -> Section:
        section = self.section(store, cube)
        return replace(section, warnings=[*self.warnings(cube), *section.warnings])


def vlm_layout(stage: str, *kinds: str, folders: Sequence[str] = (), **more: Any) -> Layout:
    """Lay out a stage with a folder STAGE-replies, a folder STAGE-KIND for each of `kinds`, and these `folders`."""
    stage_folders = [f"{stage}-{kind}" for kind in ("replies", *kinds)]
    return Layout("model", (*stage_folders, *folders), **more)
