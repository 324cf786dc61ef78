"""One encoder's row in one study folder: reads it, plans it, and carries the plan out."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from encoder_probe.console import notice
from encoder_probe.hashing import sha256
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import PLAIN
from encoder_probe.monitor import Monitor
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.plan import Match, Plan, Step, StoredRow, compare_models, confirm, plan, request_text
from encoder_probe.store.records import Record
from encoder_probe.store.results import CHECKPOINT, REDO, Arrays, Provenance, RedoMark, Result, is_missing
from encoder_probe.store.study import Store

if TYPE_CHECKING:
    from encoder_probe.models.encoders.embedder import Embedder
    from encoder_probe.stages.measuring import Identified, Measurement

Measure = Callable[["Embedder", Any, Arrays], Iterator[float]]


def saved_at_yields(measure: Measure, embedder: "Embedder", settings: Any, arrays: Arrays) -> Iterator[float]:
    """Let `arrays` change only where the user's `measure` yields, since Ctrl-C saves them as they are."""
    working = deepcopy(arrays)
    steps = iter(measure(embedder, settings, working))
    while True:
        try:
            share = next(steps)
        except StopIteration as end:
            _replace_contents(arrays, working)
            return end.value
        _replace_contents(arrays, deepcopy(working))
        yield share


def _replace_contents(arrays: Arrays, new: Arrays) -> None:
    arrays.update(new)
    for name in arrays.keys() - new.keys():
        del arrays[name]


@dataclass(frozen=True)
class Job:
    store: Store
    settings: EncoderSettings
    model: ModelSpec

    def read(self) -> StoredRow:
        label = self.model.label
        result = Result.read(self.store, label)
        return StoredRow(
            result=result,
            checkpoint=Result.read(self.store, label, CHECKPOINT),
            mark=RedoMark.read(self.store, label),
            is_pinned=result is not None and self._is_pinned(result.provenance),
        )

    def _is_pinned(self, stored: Provenance) -> bool:
        """Tell whether the name is sure to mean the stored model, at the stored size, without loading it."""
        was_resized = not is_missing(stored.more.get("input_size_setting"))
        takes_any_size = self.model.backend in registry.OPEN_SIZES
        if (was_resized or takes_any_size) and not registry.input_size(self.model):
            return False
        if self.model.untrained_seed is not None and is_missing(stored.more.get("raised_scales")):
            return False  # it may have been initialised in another way
        return registry.is_pinned(self.model, stored.revision)

    def plan(self) -> Plan:
        return plan(self.read(), self.model, self.settings)

    def prepare(self) -> Plan:
        """Plan the row for a sweep, and raise a refusal. A finished row is brought up to date with the command."""
        row = self.read()
        planned = plan(row, self.model, self.settings).checked()
        if planned.is_finished and row.result:
            self._update_design(row.result)
            self._tidy()  # after a redo that was for another model or other settings
            self._warn_of_plain_precision(row.result.provenance.precision)
        return planned

    def _update_design(self, result: Result) -> None:
        """Give a finished row the group and the control that the command names."""
        if not self.model.design.items() <= result.provenance.more.items():
            Result(result.arrays, result.provenance.updated(self.model.design)).save(self.store, self.model.label)

    def _warn_of_plain_precision(self, precision: str) -> None:
        if precision in PLAIN and self.settings.precision not in PLAIN:
            why = f"was measured in {precision}, which can put large errors into small distances"
            notice(f"{self.model.label} {why}. Add redo=true to measure it again.")

    def mark(self, **notes: Any) -> None:
        """Mark the row for a redo. Where it is marked already, its checkpoint is of the redo, and stays."""
        label = self.model.label
        mark = RedoMark.read(self.store, label)
        if mark is None:
            self.store.file(label, CHECKPOINT).unlink(missing_ok=True)
            mark = RedoMark()
        mark = replace(mark, asked=request_text(self.model, self.settings), **notes)
        mark.save(self.store, label)

    def _tidy(self) -> None:
        """Remove the redo mark and the checkpoint of a row that is finished."""
        for kind in (REDO, CHECKPOINT):
            self.store.file(self.model.label, kind).unlink(missing_ok=True)

    def _update_identity(self, result: Result, loaded: Provenance) -> None:
        """Add to a finished row what is known only now: more of its identity, and the name of its run."""
        stored = result.provenance
        if compare_models(stored, loaded, self.model) is not Match.SAME:
            return
        facts: dict[str, Any] = {"fingerprint": max(stored.fingerprint, loaded.fingerprint, key=len)}
        facts |= {key: loaded.more[key] for key in ("source_sha256", "raised_scales") if key in loaded.more}
        if self.model.pattern or self.settings.series:
            facts["series"] = self.model.series
        if not facts.items() <= stored.to_json().items():
            Result(result.arrays, stored.updated(facts)).save(self.store, self.model.label)

    def _measure(self, measurement: "Measurement", measure: Measure, monitor: Monitor) -> None:
        share = 0.0

        def checkpoint() -> None:
            measurement.result.save(self.store, self.model.label, CHECKPOINT)
            monitor.saved(share)

        try:
            for share in measurement.steps(measure):
                monitor.progress(share)
                if monitor.timer.is_due:
                    checkpoint()
        except (KeyboardInterrupt, SystemExit):
            checkpoint()
            raise
        if verdict := measurement.provenance.precision_guard:
            monitor.note(verdict)
        measurement.result.save(self.store, self.model.label)

    def complete(self, encoder: "Identified", measure: Measure, monitor: Monitor) -> None:
        """Do what is left of the row, now that its encoder is loaded."""
        row = self.read()
        measurement = encoder.measurement(self.settings)
        decided = confirm(row, self.model, self.settings, measurement.provenance).checked()
        if decided.why:
            monitor.note(decided.why)
        if decided.step is Step.SKIP and row.result:
            self._update_identity(row.result, measurement.provenance)
        else:
            self.store.check_open()
            if self.settings.redo:
                self.mark(loaded=measurement.provenance)
            if decided.step is Step.RESUME and row.checkpoint:
                measurement.resume(row.checkpoint)
            self._measure(measurement, measure, monitor)
        self._tidy()


def mark_for_redo(jobs: Sequence[Job]) -> None:
    """Mark the rows, unless this very redo was interrupted: then the encoders that it has finished stay so."""
    requests = sorted(request_text(job.model, job.settings) for job in jobs)
    command = sha256(repr(requests))
    # An encoder that fails every time must not keep the others from being measured again.
    not_failed = [job for job in jobs if Record(job.store, job.model.label).read().state != "failed"]
    marks = [RedoMark.read(job.store, job.model.label) for job in not_failed]
    if any(mark and mark.command == command for mark in marks):
        notice("Going on with the redo that was interrupted.")
        return
    for job in jobs:
        job.mark()
    for job in jobs:  # only now, so that a redo is never half begun
        job.mark(command=command)
