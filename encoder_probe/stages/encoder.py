"""A stage on encoders: it loads them, resumes and stores what an experiment measures, and collects the cube."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from numpy.typing import ArrayLike

from encoder_probe.errors import ProbeError, describe
from encoder_probe.model_spec import ModelSpec
from encoder_probe.monitor import Monitor
from encoder_probe.scores.score import Score
from encoder_probe.sections import examples
from encoder_probe.sections.section import Section, Table
from encoder_probe.source_hash import package_of, source_hash
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.job import Job, mark_for_redo, saved_at_yields
from encoder_probe.stages.plan import Plan
from encoder_probe.stages.stacking import stack_results
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import hashed_layers
from encoder_probe.store import rows, upgrade
from encoder_probe.store.records import Record, Status, recorded_labels
from encoder_probe.store.results import Arrays, Provenance, Result, array_hash
from encoder_probe.store.schema import Schema
from encoder_probe.store.study import PICTURES, Layout, Store, only_in_cube

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.models.encoders.embedder import Embedder
    from encoder_probe.models.encoders.shared_model import SharedModel
    from encoder_probe.scores.verdict import Verdict
    from encoder_probe.stages.measuring import Identified

S = TypeVar("S", bound=EncoderSettings)
Shared = Mapping[str, Any]  # a study's shared settings
EncoderStages = Sequence["EncoderStage[Any]"]


def _has_all_rows(store: Store, models: Sequence[ModelSpec]) -> bool:
    from encoder_probe.store.cubes import stored_rows

    in_cube = stored_rows(store) or ()
    return all(model.label in in_cube or rows.has_result(store, model.label) for model in models)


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
    faults: "Callable[[xr.Dataset], dict[str, str]] | None" = None  # of each row that it checks; empty for a sound one
    source: str = ""  # python:MODULE:STAGE, for the user's own

    model_key: ClassVar[str] = "encoder"  # the setting that names the models

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return self.settings().shared()

    def store(self, out: Path) -> Store:
        return Store(out, self.name, Layout(shared=(PICTURES, *self.shared_files)), self._defaults)

    def _job(self, settings: S, model: ModelSpec) -> Job:
        return Job(self.store(settings.out), settings, model)

    def _trial_hash(self, settings: S) -> str:
        """Identify an experiment that has no `stimuli`, by what it draws and measures on a fixed encoder."""
        from encoder_probe.stages.trial_run import trial_run

        try:
            digest, arrays = trial_run(self.measure, settings.model_copy(update={"precision": "fp32"}))
        except Exception as error:
            advice = "If it needs a real model, give the stage its `stimuli`."
            raise ProbeError(f"stage={self.name} fails in a trial run ({describe(error)}). {advice}") from error
        if arrays is not None and self.cube is None:
            try:
                self._stack({"trial": Result(arrays, Provenance())}, {})
            except (KeyError, ValueError) as error:
                message = f"The arrays of stage={self.name} do not fit its schema ({describe(error)})."
                raise ProbeError(message) from error
        return digest

    def shared(self, settings: S) -> dict[str, Any]:
        """Give what all the encoders of a study must have in common."""
        shared = dict(settings.shared())
        if not self.stimuli:
            shared["stage_sha256"] = self._trial_hash(settings)
        if self.source and (digest := source_hash([self.measure], package_of(self.source))):
            shared["stage_source_sha256"] = digest
        if "method" in shared:
            stored = self.store(settings.out).settings()
            if upgrade.why_closed(stored):  # its finished rows stay done, and `check` refuses any other
                shared["method"] = stored["method"]
        return shared

    def stimuli_hash(self, store: Store) -> str:
        shared = store.settings()
        if upgrade.why_closed(shared):  # we no longer draw its stimuli
            return store.stimuli_hash() or ""
        if self.stimuli:
            return array_hash(*self.stimuli(shared))
        return array_hash(*hashed_layers(SceneSettings.parse(shared)))

    def check(self, settings: S, models: Sequence[ModelSpec]) -> None:
        """Refuse what cannot run, and write nothing."""
        if not models:
            raise ProbeError("Name what to measure: +sweep=quick, +sweep=all, or encoder=timm:resnet18.a1_in1k.")
        settings.check()
        store = self.store(settings.out)
        if upgrade.why_closed(store.settings()) and (settings.redo or not _has_all_rows(store, models)):
            store.check_open()
        for name in self.shared_files:
            store.check_free(name)

    def pin(self, settings: S, models: Sequence[ModelSpec]) -> None:
        """Create the study with these settings and their stimuli, or check that it has them."""
        store = self.store(settings.out)
        store.pin(self.shared(settings))
        store.pin_source(self.source)
        store.pin_stimuli(self.stimuli_hash(store))

    def prepare(self, settings: S, models: Sequence[ModelSpec]) -> list[Plan]:
        """Get the rows ready and plan each, once for a sweep and before any task."""
        self.restore(self.store(settings.out), [model.label for model in models])
        jobs = [self._job(settings, model) for model in models]
        if settings.redo:
            mark_for_redo(jobs)
        return [job.prepare() for job in jobs]

    def plan(self, settings: S, model: ModelSpec) -> Plan:
        return self._job(settings, model).plan()

    @contextmanager
    def _loaded(
        self, row: Job, jobs: Sequence[Job], monitor: Monitor, stages: EncoderStages, shared_model: "SharedModel | None"
    ) -> "Iterator[Callable[[Job], Identified]]":
        """Load a row's model once, and give a function that returns the encoder for one of these jobs."""
        from encoder_probe.models.devices import choose_device
        from encoder_probe.models.encoders.loading import opened
        from encoder_probe.stages.measuring import Identified
        from encoder_probe.stages.overwritten_checkpoints import keep_earlier_points

        choose_device(row.settings.device)  # before a long download, not after
        for job in jobs:
            for out in {row.store.out, job.store.out}:
                examples.keep_example(out, job.settings.protocol)

        by_readout: dict[str, Identified] = {}
        open_model = shared_model.opened if shared_model else opened
        with open_model(row.model, row.settings, {job.model.readout for job in jobs}) as encoder_with:

            def encoder_for(job: Job) -> Identified:
                readout = job.model.readout
                if readout not in by_readout:
                    by_readout[readout] = Identified(job.model, encoder_with(readout), row.settings)
                    if row.model.checkpoint:
                        stores = [stage._restored_store(row.store.out) for stage in stages]
                        keep_earlier_points(row, by_readout[readout].provenance, stores, monitor)
                return by_readout[readout]

            yield encoder_for

    def run(
        self,
        settings: S,
        model: ModelSpec,
        monitor: Monitor,
        stages: EncoderStages,
        shared_model: "SharedModel | None" = None,
    ) -> None:
        """Load the model, and do what is left of its row. `stages` are all those on encoders in the study."""
        job = self._job(settings, model)
        if self.source or not self.stimuli:
            job.store.check(self.shared(settings))  # the user's code may have changed while the task waited
        measure = partial(saved_at_yields, self.measure) if self.source else self.measure
        with self._loaded(job, [job], monitor, stages, shared_model) as encoder_for:
            job.complete(encoder_for(job), measure, monitor)

    def status(self, store: Store, label: str) -> Status:
        return Record(store, label).status(has_result=rows.has_result(store, label))

    def _stack(self, results: Mapping[str, Result], shared: Shared) -> "xr.Dataset":
        return stack_results(self.schema, results, shared, skips_absent=bool(self.stimuli), pads=not self.source)

    def _build(self, store: Store, results: Mapping[str, Result]) -> "xr.Dataset":
        if self.cube:
            return self.cube(store, results)
        shared = store.settings()
        if score := self.scored:
            results = {label: replace(result, arrays=score(result.arrays, shared)) for label, result in results.items()}
        return self._stack(results, shared)

    def _restore_all(self, store: Store) -> list[str]:
        """Return the labels of the stored cube."""
        from encoder_probe.stages.restoring import restore_results

        stacked_names = () if self.cube else self.schema.stage_variables
        return restore_results(store, self._build, stacked_names)

    def restore(self, store: Store, labels: Sequence[str] | None = None) -> None:
        """Write back into the parts what only the cube still has, if any of these rows, or any at all, needs it."""
        if not store.cube.exists():
            return
        from encoder_probe.store.cubes import stored_rows

        if labels is not None:
            without_result = {label for label in labels if Result.read(store, label) is None}
            if without_result.isdisjoint(stored_rows(store) or ()):
                return
        self._restore_all(store)

    def _restored_store(self, out: Path) -> Store:
        """Give the stage's store, with its parts made again if only its cube is there."""
        store = self.store(out)
        if not store.parts.is_dir():
            store.pin(store.settings())
            self.restore(store)
        return store

    def collect(self, store: Store, labels: Sequence[str] | None = None) -> "xr.Dataset | None":
        """Build the cube of these rows, or of all, as far as they are finished."""
        from encoder_probe.store.cubes import stable_order

        in_cube = []
        if labels is None:
            in_cube = self._restore_all(store)
            labels = recorded_labels(store)
        results = {label: result for label in labels if (result := Result.read(store, label))}
        if lost := [label for label in in_cube if label not in results]:
            raise only_in_cube(store, lost)
        if not results:
            return None
        in_order = sorted(results, key=lambda label: results[label].provenance.sort_key(label))
        in_order = stable_order(in_cube, in_order)
        return self._build(store, {label: results[label] for label in in_order})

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
        elif self.scores:
            section = Section()
        else:
            section = Section(tables={"summary": means(cube, self.schema)})
        return with_shared_parts(section, store, cube, self.settings, is_users=bool(self.source))
