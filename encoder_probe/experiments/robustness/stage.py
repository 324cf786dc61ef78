"""The life cycle of a row that has variants. Each is a job of stage=thresholds, in a study of its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe.errors import ModelChanged, ProbeError, StopSweep
from encoder_probe.experiments import thresholds
from encoder_probe.model_spec import ModelSpec
from encoder_probe.monitor import Monitor
from encoder_probe.stages.encoder import EncoderStage, EncoderStages
from encoder_probe.stages.job import Job, mark_for_redo
from encoder_probe.stages.plan import Plan, Step, plan
from encoder_probe.store.records import Record
from encoder_probe.store.results import Result
from encoder_probe.store.study import Store, differences

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.experiments.robustness import RobustnessSettings
    from encoder_probe.models.encoders.shared_model import SharedModel


def _joint_plan(plans: Sequence[Plan]) -> Plan:
    """Sum up the plans of a row's variants."""
    for planned in plans:
        if planned.step is Step.REFUSE:
            return planned
    steps = {planned.step for planned in plans}
    if len(steps) == 1:
        return plans[0]
    return Plan(Step.VERIFY if steps == {Step.SKIP, Step.VERIFY} else Step.RESUME)


def _copy_result(source: Store, job: Job) -> bool:
    """Take the job's result from a threshold study of the same settings, if it lacks one. Tell whether that worked."""
    label = job.model.label
    if job.settings.redo or differences(source.settings(), job.store.settings()):
        return False
    if Result.read(job.store, label) or not source.exists():
        return False
    row = replace(job, store=source).read()
    if not row.result or row.mark or not plan(row, job.model, job.settings).is_finished:
        return False
    row.result.save(job.store, label)
    Record(job.store, label).update(state="ended")
    return True


class RobustnessStage(EncoderStage["RobustnessSettings"]):
    def store(self, out: Path) -> Store:
        store = super().store(out)
        return replace(store, layout=replace(store.layout, variants_of=thresholds.STAGE.name))

    def _jobs(self, settings: "RobustnessSettings", model: ModelSpec) -> list[Job]:
        return settings.jobs(self.store(settings.out), model)

    def check(self, settings: "RobustnessSettings", models: Sequence[ModelSpec]) -> None:
        super().check(settings, models)
        for job in self._jobs(settings, models[0]):
            job.store.check(job.settings.shared())
            job.settings.check()

    def pin(self, settings: "RobustnessSettings", models: Sequence[ModelSpec]) -> None:
        super().pin(settings, models)
        by_store: dict[Store, Any] = {job.store: job.settings for job in self._jobs(settings, models[0])}
        for variant_settings in by_store.values():
            thresholds.STAGE.pin(variant_settings, models)

    def _set_up(self, row: Job, jobs: Sequence[Job], plans: Sequence[Plan]) -> list[Plan]:
        """Copy in what stage=thresholds has measured in this study, and record the variants that are asked for.

        Give the jobs' plans as they are after that.
        """
        source = thresholds.STAGE.store(row.store.out)
        plans = list(plans)
        for place, job in enumerate(jobs):
            if _copy_result(source, job):
                plans[place] = job.plan().checked()
        parts = [(job.store.out.name, job.model.label) for job in jobs]
        Record(row.store, row.model.label).update(parts=parts)
        return plans

    def prepare(self, settings: "RobustnessSettings", models: Sequence[ModelSpec]) -> list[Plan]:
        jobs_by_model = {model: self._jobs(settings, model) for model in models}
        if settings.redo:
            mark_for_redo([job for jobs in jobs_by_model.values() for job in jobs])
        row_plans = []
        for model in models:
            jobs = jobs_by_model[model]
            plans = [job.prepare() for job in jobs]  # a refusal must come before the record changes
            plans = self._set_up(self._job(settings, model), jobs, plans)
            row_plans.append(_joint_plan(plans))
        return row_plans

    def plan(self, settings: "RobustnessSettings", model: ModelSpec) -> Plan:
        return _joint_plan([job.plan() for job in self._jobs(settings, model)])

    def _jobs_left(self, settings: "RobustnessSettings", model: ModelSpec) -> list[Job]:
        """List the finished ones that must be verified first, so that a changed model is refused before any work."""
        jobs = self._jobs(settings, model)
        plans = [job.plan().checked() for job in jobs]
        plans = self._set_up(self._job(settings, model), jobs, plans)  # an array task has had no `prepare`
        to_verify = [job for job, planned in zip(jobs, plans, strict=True) if planned.step is Step.VERIFY]
        to_measure = [job for job, planned in zip(jobs, plans, strict=True) if not planned.is_finished]
        return to_verify + to_measure

    def run(
        self,
        settings: "RobustnessSettings",
        model: ModelSpec,
        monitor: Monitor,
        stages: EncoderStages,
        shared_model: "SharedModel | None" = None,
    ) -> None:
        """Load the model once for all its variants. One that fails, such as a readout that it lacks, stops no other."""
        jobs = self._jobs_left(settings, model)
        faults = []
        with self._loaded(self._job(settings, model), jobs, monitor, stages, shared_model) as encoder_for:
            for place, job in enumerate(jobs):
                record = Record(job.store, job.model.label)
                try:
                    encoder = encoder_for(job)
                    part = monitor.part(job.store.out.name, place, len(jobs))
                    if len(jobs) > 1:
                        part.note(f"variant {place + 1} of {len(jobs)}")
                    job.complete(encoder, self.measure, part)
                    record.update(state="ended")
                except (StopSweep, ModelChanged):
                    raise
                except ProbeError as error:
                    faults.append(str(error))
                    record.update(state="failed", cause=str(error))
        if faults:
            raise ProbeError(" ".join(dict.fromkeys(faults)))

    def restore(self, store: Store, labels: Sequence[str] | None = None) -> None:
        """Do nothing: `collect` carries over the entries that only the cube has."""

    def collect(self, store: Store, labels: Sequence[str] | None = None) -> "xr.Dataset | None":
        from encoder_probe.experiments.robustness.cube import build_cube

        return build_cube(store, labels)
