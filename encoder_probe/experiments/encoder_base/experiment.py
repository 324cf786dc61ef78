"""What the stages that measure encoders share: results on disk, resuming, and collecting."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from encoder_probe import checks
from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import PLAIN, EncoderOptions
from encoder_probe.runner.task import Monitor
from encoder_probe.stage import Stage
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.stamps import any_changed
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder

# Separate files, so that a slow twin's checkpoint can never replace a finished result.
RESULT, CHECKPOINT = ".result.npz", ".checkpoint.npz"
# While this marker exists the old result stays in the cube, but the encoder counts as not done.
REDO = ".redo"
_WAYS_OUT = "Add redo=true to measure it again, or choose another out."


def _finished(study: Study, label: str) -> Result | None:
    return None if study.file(label, REDO).exists() else Result.read(study.file(label, RESULT))


def _serves(stored: Mapping[str, Any], precision: str) -> bool:
    """Whether a stored row does for this setting. `auto` takes any that is fp32 or guarded to be near it."""
    guarded = precision == "auto" and stored["precision"] not in PLAIN
    return guarded or precision in (stored["precision"], stored["precision_setting"])


class EncoderStage(Stage):
    model_key = row = "encoder"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.redo = checks.flag("redo", settings["redo"])
        self.options = EncoderOptions.pick(settings)
        super().__init__(settings)
        self._input_sizes = {label: registry.input_size(label, self.options) for label in self.labels}
        self.own_settings: dict[str, Any] = {}  # may differ between encoders, and is kept in each one's provenance

    @abstractmethod
    def start(self, label: str, encoder: "Encoder") -> "Measurement": ...

    @classmethod
    @abstractmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset": ...

    @classmethod
    @abstractmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        """A finished result's arrays, from its row of the cube."""

    def prepare(self) -> None:
        if self.study.cube.exists():
            self._restore_from_cube(self.study)
        for label in self.labels if self.redo else ():
            self.study.file(label, REDO).touch()
            self.study.file(label, CHECKPOINT).unlink(missing_ok=True)
        for label in self.labels if self.options.precision not in PLAIN else ():
            stored = finished.provenance if (finished := _finished(self.study, label)) else None
            if stored and stored["precision"] in PLAIN and _serves(stored, self.options.precision):
                why = f"was measured in {stored['precision']}, which can put large errors into small distances"
                say(f"{label} {why}. Add redo=true to measure it in centred arithmetic.", error=True)

    def _check_settings(self, label: str, earlier: Result) -> None:
        if registry.is_baseline(label):
            return
        stored = earlier.provenance
        wanted = self.own_settings | {
            "precision": stored["precision"] if _serves(stored, self.options.precision) else self.options.precision,
            "input_size": self._input_sizes[label] or (224 if label.startswith("python:") else stored["input_size"]),
        }
        for key, value in wanted.items():
            if stored[key] != value:
                raise ProbeError(f"{self.study.out} has {label} with {key}={stored[key]}, not {value}. {_WAYS_OUT}")

    def is_done(self, label: str) -> bool:
        finished = _finished(self.study, label)
        if earlier := finished or Result.read(self.study.file(label, CHECKPOINT)):
            self._check_settings(label, earlier)
        return finished is not None and not any_changed(finished.stamps)

    def uses_gpu(self, label: str) -> bool:
        return self.options.device != "cpu" and not registry.is_baseline(label)

    def is_light(self, label: str) -> bool:
        return registry.is_baseline(label)

    def run(self, label: str, monitor: Monitor) -> None:
        from encoder_probe.models.devices import choose_device

        choose_device(self.options.device)  # before a long download, not after
        measurement = self.start(label, registry.load(label, self.options))
        finished = _finished(self.study, label)
        earlier = finished or Result.read(self.study.file(label, CHECKPOINT))
        if earlier and not measurement.same_model_as(earlier):
            raise ProbeError(f"Its weights or code have changed since {self.study.out} measured it. {_WAYS_OUT}")
        if finished:  # its files were touched, but it is the same model
            result = Result(finished.arrays, finished.provenance, measurement.stamps)
        else:
            if earlier:
                resumed = measurement.resume(earlier)
                again = "starting again: another device, library or arithmetic made its checkpoint"
                monitor.note("resuming" if resumed else again)
            result = self._measure(label, measurement, monitor)
            if verdict := result.provenance["precision_guard"]:
                monitor.note(verdict)
        result.save(self.study.file(label, RESULT))
        for suffix in (REDO, CHECKPOINT):
            self.study.file(label, suffix).unlink(missing_ok=True)

    def _measure(self, label: str, measurement: "Measurement", monitor: Monitor) -> Result:
        share = 0.0

        def checkpoint() -> None:
            measurement.result().save(self.study.file(label, CHECKPOINT))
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
    def expand(cls, value: object) -> list[str]:
        if value is None:
            raise ProbeError("Name what to measure: +sweep=quick, +sweep=all, or encoder=timm:resnet18.a1_in1k.")
        return registry.expand(value)

    @classmethod
    def fetch(cls, label: str) -> None:
        registry.fetch(label)

    @classmethod
    def has_result(cls, study: Study, label: str) -> bool:
        return _finished(study, label) is not None

    @classmethod
    def _restore_from_cube(cls, study: Study) -> list[str]:
        """Writes back every result that the cube has and the parts have lost. Returns the cube's encoders."""
        from encoder_probe.store.cubes import previous_cube, provenance_by_encoder

        cube = previous_cube(study.cube)
        if cube is None or cube.attrs["protocol"] != study.settings():
            return []
        for label, provenance in provenance_by_encoder(cube).items():
            if Result.read(study.file(label, RESULT)) is None:
                Result(cls.arrays_in(cube.sel(encoder=label)), provenance, {}).save(study.file(label, RESULT))
            if not Record(study, label).read():
                Record(study, label).update(state="ended")
        return list(cube.encoder.values)

    @classmethod
    def collect(cls, study: Study) -> "xr.Dataset | None":
        from encoder_probe.store.cubes import stable_order, write_cube

        previous = cls._restore_from_cube(study)
        found = {
            label: result for label in recorded_labels(study) if (result := Result.read(study.file(label, RESULT)))
        }
        if not found:
            return None
        cube = cls.build_cube(study, {label: found[label] for label in stable_order(previous, found)})
        write_cube(cube, study.cube)
        return cube
