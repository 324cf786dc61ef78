"""What the experiments on encoders share: results on disk, resuming, measuring again, and collecting."""

from collections.abc import Mapping
from contextlib import nullcontext
from itertools import product
from typing import TYPE_CHECKING, Any, Self, cast

from encoder_probe.console import say
from encoder_probe.errors import ModelChanged, ProbeError
from encoder_probe.experiments import part, settings_class
from encoder_probe.experiments.encoder_base import moving_on, redo
from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.experiments.encoder_base.examples import PICTURES, keep_example
from encoder_probe.experiments.encoder_base.provenance import (
    is_earlier_point,
    is_same_model,
    own_settings,
    place_in_training,
    spec_of,
)
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import OWN_MODULE_READOUT, OWN_MODULE_SIZE, PLAIN
from encoder_probe.stage.experiment import Experiment
from encoder_probe.stage.monitor import Monitor
from encoder_probe.store.changes import copy_new
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.result import CHECKPOINT, REDO, RESULT, Result, array_hash
from encoder_probe.store.study import Study, only_in_cube

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement

_WAYS_OUT = "Add redo=true to measure it again, or choose another out."
_WEIGHTS_ONLY = "already measured, with the same weights. If its code has changed since, add redo=true."


def _serves(stored: Mapping[str, Any], precision: str) -> bool:
    """Whether a stored row does for this setting. `auto` takes any that is fp32 or guarded to be near it."""
    guarded = precision == "auto" and stored["precision"] not in PLAIN
    return guarded or precision in (stored["precision"], stored["precision_setting"])


class EncoderExperiment(Experiment):
    """Runs any experiment whose `measure` part has `start`, and whose `cube` part has `build_cube`."""

    settings: EncoderSettings
    model_key = row = "encoder"
    part_of: Study | None = None  # the robustness study that this is a variant of

    def _row_settings(self, provenance: Mapping[str, Any]) -> dict[str, Any]:
        """One that the row lacks takes its default. A cube has filled those in with "" or NaN."""
        defaults = cast(EncoderSettings, settings_class(self.study.stage)()).per_row()
        return defaults | {key: value for key, value in provenance.items() if key in defaults and value == value != ""}

    def check(self) -> None:
        if not self.models:
            raise ProbeError("Name what to measure: +sweep=quick, +sweep=all, or encoder=timm:resnet18.a1_in1k.")
        for model in self.models:
            registry.input_size(model)  # refuses one that the model leaves no room for
        self.settings.check()

    def stimuli_hash(self) -> str:
        return array_hash(*part(self.study.stage, "cube").stimulus_arrays(self.study.settings()))

    def prepare(self) -> None:
        self.restore()
        if self.settings.redo:
            redo.mark_all([(self.study, model) for model in self.models], self.settings)
        for model in self.models:
            self.withdraw_redo(model)
        for model in self.models if self.settings.precision not in PLAIN else ():
            earlier, finished = self._stored_work(model)
            if earlier and finished and (precision := earlier.provenance["precision"]) in PLAIN:
                why = f"was measured in {precision}, which can put large errors into small distances"
                say(f"{model.label} {why}. Add redo=true to measure it again.", error=True)

    def withdraw_redo(self, model: ModelSpec) -> None:
        """Forget a redo that was for another model or other settings, where the stored result suits these."""
        if self.has_finished(model):
            redo.clear(self.study, model)

    def _stored_work(self, model: ModelSpec) -> tuple[Result | None, bool]:
        """The result or checkpoint that suits these settings, and whether it is finished."""
        is_redone = redo.is_pending(self.study, model, self.settings)
        finished = None if is_redone else Result.read(self.study.file(model.label, RESULT))
        earlier = finished or Result.read(self.study.file(model.label, CHECKPOINT))
        if earlier and (conflict := self._conflict(model, earlier.provenance)):
            if self.settings.redo:
                return None, False
            raise ProbeError(f"{self.study.out} has {model.label} with {conflict}. {_WAYS_OUT}")
        return earlier, finished is not None

    def _conflict(self, model: ModelSpec, provenance: Mapping[str, Any]) -> str:
        then = spec_of(model.label, provenance)
        for key, name in (("source", "encoder"), ("weights", "weights"), ("readout", "readout"), ("metric", "metric")):
            if getattr(then, key) != getattr(model, key):  # under a label that the user gave
                return f"{name}={getattr(then, key) or 'default'}, not {getattr(model, key) or 'default'}"
        if model.is_baseline:
            return ""
        stored, wanted = {**provenance, **self._row_settings(provenance)}, self.settings.per_row()
        default_size = OWN_MODULE_SIZE if stored["readout"] == OWN_MODULE_READOUT else stored["input_size"]
        wanted["input_size"] = registry.input_size(model) or default_size
        if wanted.get("solver") == "auto":
            del wanted["solver"]
        if not _serves(stored, self.settings.precision):
            wanted["precision"] = self.settings.precision
        return next((f"{key}={stored[key]}, not {now}" for key, now in wanted.items() if stored[key] != now), "")

    def is_done(self, model: ModelSpec) -> bool:
        if self.settings.redo and self.settings.array_task is not None:  # no `prepare` has marked it
            return False
        earlier, finished = self._stored_work(model)
        return earlier is not None and finished and registry.is_pinned(model, earlier.provenance["revision"])

    def has_finished(self, model: ModelSpec) -> bool:
        return self._stored_work(model)[1]

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        from encoder_probe.models.devices import choose_device
        from encoder_probe.models.encoders import loading
        from encoder_probe.models.module_state import restoring

        choose_device(self.settings.device)  # before a long download, not after
        keep_example(self.study.out, self.settings.protocol)
        encoder = loading.load(model, self.settings)
        with restoring(encoder.model) if model.module is not None else nullcontext():
            self._complete(model, part(self.study.stage, "measure").start(model, encoder, self.settings), monitor)

    def _refusal(self, model: ModelSpec, earlier: Result, now: Mapping[str, Any]) -> ProbeError:
        """Only a name that has come to mean another model voids its result."""
        if (size := earlier.provenance["input_size"]) != now["input_size"]:
            return ProbeError(f"{self.study.out} has it with input_size={size}, not {now['input_size']}. {_WAYS_OUT}")
        if model.module is not None:
            return ProbeError(f"{self.study.out} has another model as {model.label}. Give a new label, or redo=True.")
        return ModelChanged(f"Its weights or code have changed since {self.study.out} measured it. {_WAYS_OUT}")

    def _check_redo(self, model: ModelSpec, measurement: "Measurement") -> None:
        """Refuse, without `redo`, a model that is neither the stored one nor the one that a redo has begun on."""
        stored = Result.read(self.study.file(model.label, RESULT))
        is_another = stored is not None and measurement.same_model_as(stored) is False
        if stored and is_another and not redo.has_loaded(self.study, model, measurement.provenance):
            raise self._refusal(model, stored, measurement.provenance)

    def _complete(self, model: ModelSpec, measurement: "Measurement", monitor: Monitor) -> None:
        now = measurement.provenance
        if model.checkpoint:
            whole = self.part_of or self.study
            label = model.with_readout("").label if self.part_of else model.label
            moving_on.follow(whole, label, now, monitor, may_move=bool(model.pattern), is_redo=self.settings.redo)
        earlier, finished = self._stored_work(model)
        same = earlier is not None and measurement.same_model_as(earlier)
        is_pending = redo.is_pending(self.study, model, self.settings)
        if not self.settings.redo:
            if earlier and same is False:
                raise self._refusal(model, earlier, now)
            if is_pending:
                self._check_redo(model, measurement)
        elif is_pending or self.settings.array_task is not None or not same:  # or else this redo has done it
            redo.note_loaded(self.study, model, self.settings, now)
            earlier, finished = self._stored_work(model)
        if earlier and finished:
            monitor.note("already measured, and the same model" if same else _WEIGHTS_ONLY)
            redo.clear(self.study, model)
            news = {"fingerprint": earlier.provenance.get("fingerprint") or measurement.provenance["fingerprint"]}
            news |= {"series": model.series} if model.pattern or self.settings.series else {}
            if not same or news.items() <= earlier.provenance.items():
                return
            result = Result(earlier.arrays, earlier.provenance | news)
        else:
            if earlier:
                again = "starting again: another model, device, library or arithmetic may have made its checkpoint"
                monitor.note("resuming" if same and measurement.resume(earlier) else again)
            result = self._measure(model, measurement, monitor)
            if verdict := result.provenance["precision_guard"]:
                monitor.note(verdict)
        result.save(self.study.file(model.label, RESULT))
        redo.clear(self.study, model)

    def _measure(self, model: ModelSpec, measurement: "Measurement", monitor: Monitor) -> Result:
        share = 0.0

        def checkpoint() -> None:
            measurement.checkpoint().save(self.study.file(model.label, CHECKPOINT))
            monitor.saved(share)

        try:
            for share in measurement.measure():
                monitor.progress(share)
                if monitor.checkpoint_due():
                    checkpoint()
        except (KeyboardInterrupt, SystemExit):
            checkpoint()
            raise
        return measurement.result()

    def has_result(self, label: str) -> bool:
        return not self.study.file(label, REDO).exists() and Result.read(self.study.file(label, RESULT)) is not None

    def collect(self) -> "xr.Dataset | None":
        from encoder_probe.experiments.encoder_base.restoring import restore_results
        from encoder_probe.store.cubes import stable_order

        previous, labels = restore_results(self.study), recorded_labels(self.study)
        found = {label: result for label in labels if (result := Result.read(self.study.file(label, RESULT)))}
        if lost := [label for label in previous if label not in found]:
            raise only_in_cube(self.study, lost)
        in_order = sorted(found, key=lambda label: place_in_training(label, found[label].provenance))
        found = {label: found[label] for label in stable_order(previous, in_order)}
        return part(self.study.stage, "cube").build_cube(self.study, found) if found else None

    def restore(self) -> None:
        if self.study.cube.exists():
            from encoder_probe.experiments.encoder_base.restoring import restore_results

            restore_results(self.study)

    def provenance(self, label: str) -> list[dict[str, Any]]:
        work = Result.read(self.study.file(label, RESULT)) or Result.read(self.study.file(label, CHECKPOINT))
        return [work.provenance] if work else []

    def take_row(self, source: Self, label: str, new_label: str) -> None:
        super().take_row(source, label, new_label)
        for path in (self.study.file(new_label, suffix) for suffix in (RESULT, CHECKPOINT)):
            if (work := Result.read(path)) and "encoder_name" not in work.provenance:  # before 0.4, the label was it
                Result(work.arrays, work.provenance | {"encoder_name": label}).save(path)

    def model_of(self, label: str) -> ModelSpec | None:
        return next((spec_of(label, row) for row in self.provenance(label)), None)

    def copy_result(self, label: str, new_label: str) -> bool:
        if result := Result.read(self.study.file(label, RESULT)):
            result.save(self.study.file(new_label, RESULT))
            Record(self.study, new_label).update(state="ended")
        return result is not None

    def merge_row(self, source: Self, label: str) -> None:
        for own, other in product(self.provenance(label), source.provenance(label)):
            if not is_same_model(own, other) or any(own[key] != other[key] for key in ("readout", "metric")):
                raise ProbeError(f"{label} is another model there. Change one of the labels with stage=rename.")
        if not self.study.file(label, RESULT).exists() and (source.has_result(label) or not self.has_work(label)):
            super().merge_row(source, label)

    def own_files(self) -> list[str]:
        own = cast(type[EncoderSettings], settings_class(self.study.stage)).shared_files
        return [*super().own_files(), PICTURES, *own]

    def merge_shared(self, source: Self) -> None:
        for name in set(self.own_files()) - set(super().own_files()):
            copy_new(source.study.out / name, self.study.out / name)

    def commands(self, cube: "xr.Dataset", shared: Mapping[str, object]) -> list[dict[str, Any]]:
        """The settings that reproduce the cube, for each combination that its encoders were run with."""
        from encoder_probe.store.cubes import provenance_by_encoder

        groups: dict[str, dict[str, Any]] = {}
        for label, row in provenance_by_encoder(cube).items():
            if (model := spec_of(label, row)).backend == "module" or is_earlier_point(label, row):
                continue
            guarded = row["precision_guard"] and row["precision"] not in PLAIN
            run = self._row_settings(row) | {"precision": row["precision_setting" if guarded else "precision"]}
            run |= own_settings(label, row)
            groups.setdefault(repr(run), {**shared, "encoder": [], **run})["encoder"].append(model.source)
        return list(groups.values())
