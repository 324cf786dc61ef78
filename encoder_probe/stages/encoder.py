"""A stage on encoders: it loads them, resumes and stores what an experiment measures, and collects the cube."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, final

import numpy as np
from numpy.typing import ArrayLike

from encoder_probe.console import notice
from encoder_probe.errors import ModelChanged, ProbeError, StopSweep, describe
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import PLAIN
from encoder_probe.monitor import Monitor
from encoder_probe.scores.score import Score
from encoder_probe.sections import examples
from encoder_probe.sections.section import Section, Table
from encoder_probe.source_hash import package_of, source_hash
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.job import Job, mark_for_redo, saved_at_yields
from encoder_probe.stages.plan import Plan, Step, joint_plan
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import hashed_layers
from encoder_probe.store import rows, upgrade
from encoder_probe.store.records import Record, Status, recorded_labels
from encoder_probe.store.results import Arrays, Provenance, Result, array_hash, facts_of
from encoder_probe.store.schema import Schema, stacked
from encoder_probe.store.study import PICTURES, Layout, Store, differences, only_in_cube

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.models.encoders.embedder import Embedder
    from encoder_probe.models.encoders.kept import KeptModel
    from encoder_probe.scores.verdict import Verdict

S = TypeVar("S", bound=EncoderSettings)
Shared = Mapping[str, Any]  # a study's shared settings


@dataclass(frozen=True)
class Variants(Generic[S]):
    """For a stage that runs another stage's measurement in several studies of their own."""

    of: "EncoderStage[Any]"
    jobs: Callable[[Store, S, ModelSpec], list[Job]]
    collect: "Callable[[Store, Sequence[str] | None], xr.Dataset | None]"  # of these labels, or of all


@final
@dataclass(frozen=True)
class EncoderStage(Generic[S]):
    """An experiment on encoders. Resuming, `redo`, SLURM, the cube and the report come with it.

    Parameters
    ----------
    name
        Names the cube and the section, in lower-case letters, digits and underscores.
    settings
        A subclass of `EncoderSettings`.
    schema
        The cube's variables. Unless `cube` is given, each is the array of its name that `measure` leaves.
    measure
        `measure(embedder, settings, arrays)` does what is left in the dict `arrays`, and yields the share done
        wherever that may be saved. It may return further facts of the row, as a dict.
    section
        Takes the cube, and gives the report's `Section`.
    stimuli
        Takes the shared settings, and gives arrays that stand for what is drawn. Without it, a study knows the
        experiment by a trial run on a fixed encoder.
    scores
        Takes the cube, and gives its `Score`s. The finding, the card, the tests and the curves come from those.

    Examples
    --------
    >>> from encoder_probe import probe
    >>> from encoder_probe.extend import EncoderSettings, EncoderStage, Schema
    >>> def measure(embedder, settings, arrays):
    ...     arrays["length"] = embedder.chords([[0, 0, 0], [1, 1, 1]])[0]
    ...     yield 1
    >>> stage = EncoderStage("extent", EncoderSettings, Schema(length=("encoder",)), measure=measure)
    >>> round(probe("baseline:cielab", stage=stage).length.item())
    100
    """

    name: str
    settings: type[S]
    schema: Schema
    measure: "Callable[[Embedder, S, Arrays], Iterator[float]]"
    section: "Callable[[xr.Dataset], Section] | None" = None
    stimuli: Callable[[Shared], Sequence[ArrayLike]] | None = None
    title: str = ""
    purpose: str = ""  # one line, for --help
    cube: "Callable[[Store, Mapping[str, Result]], xr.Dataset] | None" = None  # from finished results, by label
    scored: Callable[[Arrays, Shared], Arrays] | None = None  # in place of `cube`: adds to a result as it is collected
    scores: "Callable[[xr.Dataset], Iterable[Score]] | None" = None
    opening: "Callable[[xr.Dataset, Sequence[Verdict]], str] | None" = None  # advice, with which the finding begins
    remarks: "Callable[[xr.Dataset], str] | None" = None  # what the finding says besides the scores
    across: "Callable[[Path, xr.Dataset], dict[str, Table]] | None" = None  # tables that need other stages' cubes
    shared_files: tuple[str, ...] = ()  # in `out`, that the cube is built from
    variants: Variants[S] | None = None
    faults: "Callable[[xr.Dataset], dict[str, str]] | None" = None  # of each row that it checks; empty for a sound one
    source: str = ""  # python:MODULE:STAGE, for the user's own

    model_key: ClassVar[str] = "encoder"  # the setting that names the models

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return self.settings().shared()

    def store(self, out: Path) -> Store:
        variants_of = self.variants.of.name if self.variants else ""
        return Store(
            out, self.name, Layout(shared=(PICTURES, *self.shared_files), variants_of=variants_of), self._defaults
        )

    def _trial_hash(self, settings: S) -> str:
        from encoder_probe.stages.measuring import trial_run

        try:
            digest, arrays = trial_run(self.measure, settings.model_copy(update={"precision": "fp32"}))
        except Exception as error:
            advice = "If it needs a real model, give the stage its `stimuli`."
            raise ProbeError(f"stage={self.name} fails in a trial run ({describe(error)}). {advice}") from error
        if arrays is not None and self.cube is None:
            try:
                self._stack({"trial": Result(arrays, Provenance())}, {})
            except (KeyError, ValueError) as error:
                raise ProbeError(
                    f"The arrays of stage={self.name} do not fit its schema ({describe(error)})."
                ) from error
        return digest

    def shared(self, settings: S) -> dict[str, Any]:
        """Give what all the encoders of a study must have in common."""
        shared = settings.shared() | ({} if self.stimuli else {"stage_sha256": self._trial_hash(settings)})
        if self.source and (digest := source_hash([self.measure], package_of(self.source))):
            shared["stage_source_sha256"] = digest
        if "method" in shared and upgrade.why_closed(stored := self.store(settings.out).settings()):
            shared["method"] = stored["method"]  # its finished rows stay done, and `check` refuses any other
        return shared

    def stimuli_hash(self, store: Store) -> str:
        shared = store.settings()
        if upgrade.why_closed(shared):  # whose stimuli we no longer draw
            return store.stimuli_hash() or ""
        return array_hash(*(self.stimuli(shared) if self.stimuli else hashed_layers(SceneSettings.parse(shared))))

    def _jobs(self, settings: S, model: ModelSpec) -> list[Job]:
        store = self.store(settings.out)
        return self.variants.jobs(store, settings, model) if self.variants else [Job(store, settings, model)]

    def check(self, settings: S, models: Sequence[ModelSpec]) -> None:
        """Refuse what cannot run, and write nothing."""
        if not models:
            raise ProbeError("Name what to measure: +sweep=quick, +sweep=all, or encoder=timm:resnet18.a1_in1k.")
        settings.check()
        if upgrade.why_closed((store := self.store(settings.out)).settings()):
            from encoder_probe.store.cubes import stored_rows

            done = {*(stored_rows(store) or ()), *(each.label for each in models if rows.has_result(store, each.label))}
            if settings.redo or any(each.label not in done for each in models):
                store.check_open()
        for name in self.shared_files:
            self.store(settings.out).check_free(name)
        for job in self._jobs(settings, models[0]) if self.variants else ():
            job.store.check(job.settings.shared())
            job.settings.check()

    def pin(self, settings: S, models: Sequence[ModelSpec]) -> None:
        """Create the study with these settings and their stimuli, or check that it has them."""
        store = self.store(settings.out)
        store.pin(self.shared(settings))
        store.pin_source(self.source)
        store.pin_stimuli(self.stimuli_hash(store))
        if self.variants:
            for job in {each.store: each for each in self._jobs(settings, models[0])}.values():
                self.variants.of.pin(job.settings, models)

    def _set_up_variants(self, settings: S, model: ModelSpec, jobs: Sequence[Job]) -> None:
        """Record the variants that are asked for, and copy in what the other stage has measured in this study."""
        if not self.variants:
            return
        joint_plan([job.plan() for job in jobs]).checked()  # a refusal must come before the record changes
        main = self.variants.of.store(settings.out)
        for job in jobs:
            if not differences(main.settings(), job.store.settings()):
                job.reuse(replace(job, store=main))
        parts = [(job.store.out.name, job.model.label) for job in jobs]
        Record(self.store(settings.out), model.label).update(parts=parts)

    def prepare(self, settings: S, models: Sequence[ModelSpec]) -> None:
        """Get the rows ready, once for a sweep and before any task."""
        self.restore(self.store(settings.out), [model.label for model in models])
        jobs = {model: self._jobs(settings, model) for model in models}
        if settings.redo:
            mark_for_redo([job for own in jobs.values() for job in own])
        for model, own in jobs.items():
            for job in own:
                if not job.plan().checked().is_finished:
                    continue
                job.keep_design()
                job.tidy()  # of a redo that was for another model or other settings
                result = job.read().result
                if result and (precision := result.provenance.precision) in PLAIN and settings.precision not in PLAIN:
                    why = f"was measured in {precision}, which can put large errors into small distances"
                    notice(f"{job.model.label} {why}. Add redo=true to measure it again.")
            self._set_up_variants(settings, model, own)

    def plan(self, settings: S, model: ModelSpec) -> Plan:
        return joint_plan([job.plan() for job in self._jobs(settings, model)])

    def _follow_training(
        self, job: Job, now: Provenance, stages: "Sequence[EncoderStage[Any]]", monitor: Monitor
    ) -> None:
        from encoder_probe.stages.overwritten_checkpoints import follow

        stores = [stage.store(job.store.out) for stage in stages]
        for stage, store in zip(stages, stores, strict=True):
            if not store.parts.is_dir():
                store.pin(store.settings())
                stage.restore(store)
        follow(job, now, stores, monitor)

    def run(
        self,
        settings: S,
        model: ModelSpec,
        monitor: Monitor,
        stages: "Sequence[EncoderStage[Any]]",
        kept: "KeptModel | None" = None,
    ) -> None:
        """Load the model once, and do what is left of its jobs. `stages` are all those on encoders in the study.

        A variant that fails, such as a readout that the model lacks, leaves the others to run.
        """
        from encoder_probe.models.devices import choose_device
        from encoder_probe.models.encoders.loading import opened
        from encoder_probe.stages.measuring import Identified

        store = self.store(settings.out)
        if self.source or not self.stimuli:
            store.check(self.shared(settings))  # the user's code may have changed while the task waited
        jobs = self._jobs(settings, model)
        self._set_up_variants(settings, model, jobs)
        plans = [(job.plan().checked(), job) for job in jobs]
        plans.sort(key=lambda each: not each[0].is_finished)  # a changed model is refused before any work
        jobs = [job for decided, job in plans if decided.step is not Step.SKIP]
        choose_device(settings.device)  # before a long download, not after
        for job in jobs:
            for out in {settings.out, job.store.out}:
                examples.keep_example(out, job.settings.protocol)

        identified: dict[str, Identified] = {}
        faults = []
        measure = partial(saved_at_yields, self.measure) if self.source else self.measure
        open_model = kept.opened if kept else opened
        with open_model(model, settings, {job.model.readout for job in jobs}) as encoder_with:
            for place, job in enumerate(jobs):
                readout = job.model.readout
                try:
                    if readout not in identified:
                        identified[readout] = Identified(job.model, encoder_with(readout), settings)
                        if model.checkpoint:
                            self._follow_training(
                                Job(store, settings, model), identified[readout].provenance, stages, monitor
                            )
                    part = monitor.part(job.store.out.name, place, len(jobs)) if self.variants else monitor
                    if len(jobs) > 1:
                        part.note(f"variant {place + 1} of {len(jobs)}")
                    job.complete(identified[readout], measure, part)
                    if self.variants:
                        Record(job.store, job.model.label).update(state="ended")
                except ProbeError as error:
                    if not self.variants or isinstance(error, StopSweep | ModelChanged):
                        raise
                    faults.append(str(error))
                    Record(job.store, job.model.label).update(state="failed", cause=str(error))
        if faults:
            raise ProbeError(" ".join(dict.fromkeys(faults)))

    def status(self, store: Store, label: str) -> Status:
        return Record(store, label).status(has_result=rows.has_result(store, label))

    def _stack(self, results: Mapping[str, Result], shared: Shared) -> "xr.Dataset":
        """Build the cube whose variables are the results' arrays."""
        values = {}
        for name, variable in self.schema.own.items():
            if self.stimuli and not any(name in each.arrays for each in results.values()):  # not with these settings
                continue
            # A row may be older than a variable of ours.
            blank = {} if self.source else {name: np.empty((0,) * (len(variable.dims) - 1))}
            arrays = [np.asarray((blank | result.arrays)[name]) for result in results.values()]
            if "encoder" in variable.dims:
                values[name] = np.moveaxis(stacked(arrays), 0, variable.dims.index("encoder"))
            else:
                values[name] = stacked(arrays[:1])[0]
        return self.schema.cube(values, facts_of(results), shared)

    def _build(self, store: Store, results: Mapping[str, Result]) -> "xr.Dataset":
        if self.cube:
            return self.cube(store, results)
        shared = store.settings()
        if scored := self.scored:
            results = {label: replace(each, arrays=scored(each.arrays, shared)) for label, each in results.items()}
        return self._stack(results, shared)

    def _restore_all(self, store: Store) -> list[str]:
        from encoder_probe.stages.restoring import restore_results

        return restore_results(store, self._build, () if self.cube else self.schema.own)

    def restore(self, store: Store, labels: Sequence[str] | None = None) -> None:
        """Write back into the parts what only the cube still has, if any of these rows, or any at all, needs it."""
        if self.variants or not store.cube.exists():
            return
        from encoder_probe.store.cubes import stored_rows

        lacking = {label for label in labels or () if Result.read(store, label) is None}
        if labels is None or lacking & set(stored_rows(store) or ()):
            self._restore_all(store)

    def collect(self, store: Store, labels: Sequence[str] | None = None) -> "xr.Dataset | None":
        """Build the cube of these rows, or of all, as far as they are finished."""
        from encoder_probe.store.cubes import stable_order

        if self.variants:
            return self.variants.collect(store, labels)
        previous = self._restore_all(store) if labels is None else []
        labels = recorded_labels(store) if labels is None else labels
        found = {label: result for label in labels if (result := Result.read(store, label))}
        if lost := [label for label in previous if label not in found]:
            raise only_in_cube(store, lost)
        in_order = sorted(found, key=lambda label: found[label].provenance.sort_key(label))
        return (
            self._build(store, {label: found[label] for label in stable_order(previous, in_order)}) if found else None
        )

    def warnings(self, cube: "xr.Dataset") -> list[str]:
        """List what the scores leave out, for the terminal."""
        return []

    def work(self, settings: S, models: Sequence[ModelSpec]) -> str:
        """Say how much these models have to do."""
        return settings.work()

    def section_of(self, store: Store, cube: "xr.Dataset") -> Section:
        from encoder_probe.sections.encoder import means, with_shared_parts

        if self.section:
            section = self.section(cube)
        else:
            section = Section() if self.scores else Section(tables={"summary": means(cube, self.schema)})
        return with_shared_parts(section, store, cube, self.settings, is_users=bool(self.source))
