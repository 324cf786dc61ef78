"""What the experiments on encoders share: results on disk, resuming, measuring again, and collecting."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from encoder_probe.console import say
from encoder_probe.errors import ModelChanged, ProbeError
from encoder_probe.experiments.encoder_base import redo
from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import PLAIN
from encoder_probe.stage.experiment import Experiment, Section
from encoder_probe.stage.monitor import Monitor
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.result import CHECKPOINT, REDO, RESULT, Arrays, Result
from encoder_probe.store.stamps import any_changed
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder

S = TypeVar("S", bound=EncoderSettings, covariant=True)
_WAYS_OUT = "Add redo=true to measure it again, or choose another out."


def _finished(study: Study, label: str) -> Result | None:
    return None if study.file(label, REDO).exists() else Result.read(study.file(label, RESULT))


def _serves(stored: Mapping[str, Any], precision: str) -> bool:
    """Whether a stored row does for this setting. `auto` takes any that is fp32 or guarded to be near it."""
    guarded = precision == "auto" and stored["precision"] not in PLAIN
    return guarded or precision in (stored["precision"], stored["precision_setting"])


class EncoderExperiment(Experiment[S]):
    """A subclass writes `start`, `build_cube` and `summary`."""

    model_key = row = "encoder"
    no_model_error = "Name what to measure: +sweep=quick, +sweep=all, or encoder=timm:resnet18.a1_in1k."

    def __init__(self, study: Study, settings: S) -> None:
        super().__init__(study, settings)
        self._input_sizes = {model: registry.input_size(model, settings) for model in self.models}
        self._default_row = type(settings)().per_row()

    @abstractmethod
    def start(self, model: ModelSpec, encoder: "Encoder") -> "Measurement": ...

    @classmethod
    @abstractmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset": ...

    @classmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        """A finished result's arrays, from its row of the cube. By default they have the variables' names."""
        return {str(name): each.values for name, each in row.data_vars.items() if each.dtype != object}

    def prepare(self) -> None:
        if self.study.cube.exists():
            self._restore_from_cube(self.study)
        if self.settings.redo:
            redo.mark_all(self.study, self.models, self.settings)
        for model in self.models if self.settings.precision not in PLAIN else ():
            stored = finished.provenance if (finished := _finished(self.study, model.label)) else None
            if stored and stored["precision"] in PLAIN and _serves(stored, self.settings.precision):
                why = f"was measured in {stored['precision']}, which can put large errors into small distances"
                say(f"{model.label} {why}. Add redo=true to measure it in centred arithmetic.", error=True)

    def _stored_work(self, model: ModelSpec) -> tuple[Result | None, bool]:
        """The result or checkpoint that suits these settings, and whether it is finished."""
        finished = _finished(self.study, model.label)
        earlier = finished or Result.read(self.study.file(model.label, CHECKPOINT))
        if earlier and not model.is_baseline:
            # A cube fills in "" or NaN for a setting that a row lacked.
            stored = self._default_row | {k: v for k, v in earlier.provenance.items() if v == v and v != ""}
            wanted = self.settings.per_row() | {
                "precision": stored["precision"]
                if _serves(stored, self.settings.precision)
                else self.settings.precision,
                "input_size": self._input_sizes[model] or stored["input_size"],
            }
            for key in (key for key in wanted if stored[key] != wanted[key]):
                if self.settings.redo:
                    return None, False
                raise ProbeError(
                    f"{self.study.out} has {model.label} with {key}={stored[key]}, not {wanted[key]}. {_WAYS_OUT}"
                )
        return earlier, finished is not None

    def is_done(self, model: ModelSpec) -> bool:
        if self.settings.redo and self.settings.array_task is not None:  # no `prepare` has marked it
            return False
        earlier, finished = self._stored_work(model)
        return earlier is not None and finished and not any_changed(earlier.stamps)

    def uses_gpu(self, model: ModelSpec) -> bool:
        return self.settings.device != "cpu" and not model.is_baseline

    def is_light(self, model: ModelSpec) -> bool:
        return model.is_baseline

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        from encoder_probe.models.devices import choose_device

        choose_device(self.settings.device)  # before a long download, not after
        measurement = self.start(model, registry.load(model, self.settings))
        if self.settings.redo:
            redo.mark(self.study, model)
        earlier, finished = self._stored_work(model)
        if earlier and not measurement.same_model_as(earlier):
            if not self.settings.redo:
                raise ModelChanged(f"Its weights or code have changed since {self.study.out} measured it. {_WAYS_OUT}")
            earlier = None
        if earlier and finished:  # its files were touched, but it is the same model
            result = Result(earlier.arrays, earlier.provenance, measurement.stamps)
        else:
            if earlier:
                again = "starting again: another device, library or arithmetic made its checkpoint"
                monitor.note("resuming" if measurement.resume(earlier) else again)
            result = self._measure(model, measurement, monitor)
            if verdict := result.provenance["precision_guard"]:
                monitor.note(verdict)
        result.save(self.study.file(model.label, RESULT))
        for suffix in (REDO, CHECKPOINT):
            self.study.file(model.label, suffix).unlink(missing_ok=True)

    def _measure(self, model: ModelSpec, measurement: "Measurement", monitor: Monitor) -> Result:
        share = 0.0

        def checkpoint() -> None:
            measurement.checkpoint().save(self.study.file(model.label, CHECKPOINT))
            monitor.saved(share)

        try:
            for share in measurement.run():
                monitor.progress(share)
                if monitor.checkpoint_due():
                    checkpoint()
        except (KeyboardInterrupt, SystemExit):
            checkpoint()
            raise
        return measurement.result()

    @classmethod
    def has_result(cls, study: Study, label: str) -> bool:
        return _finished(study, label) is not None

    @classmethod
    def _restore_from_cube(cls, study: Study) -> list[str]:
        """Writes back every result that the cube has and the parts have lost. Returns the cube's encoders."""
        from encoder_probe.store.cubes import previous_cube, provenance_by_encoder

        cube = previous_cube(study.cube)
        if cube is None or study.defaults | cube.attrs["protocol"] != study.settings():
            return []
        rows = cube[[name for name in cube.data_vars if "encoder" in cube[name].dims]]
        for label, provenance in provenance_by_encoder(cube).items():
            if Result.read(study.file(label, RESULT)) is None:
                Result(cls.arrays_in(rows.sel(encoder=label)), provenance, {}).save(study.file(label, RESULT))
            if not Record(study, label).read():
                Record(study, label).update(state="ended")
        return list(cube.encoder.values)

    @classmethod
    def collect(cls, study: Study) -> "xr.Dataset | None":
        from encoder_probe.store.cubes import stable_order

        previous = cls._restore_from_cube(study)
        found = {
            label: result for label in recorded_labels(study) if (result := Result.read(study.file(label, RESULT)))
        }
        return (
            cls.build_cube(study, {label: found[label] for label in stable_order(previous, found)}) if found else None
        )

    @classmethod
    def section(cls, study: Study, cube: "xr.Dataset") -> Section:
        """The summary. The commands take the shared settings to be the group that is named as the stage."""
        from encoder_probe.experiments.encoder_base.commands import measuring_commands

        shared = {f"{study.stage}.{key}": value for key, value in study.settings().items()}
        return Section({}, {study.stage: cls.summary(cube)}, measuring_commands(cube, shared))
