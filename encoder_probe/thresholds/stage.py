"""The threshold stage as the sweep machinery sees it: results on disk, resuming and collecting."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from encoder_probe import checks
from encoder_probe.encoders import registry
from encoder_probe.encoders.options import EncoderOptions
from encoder_probe.errors import ProbeError
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.stamps import any_changed
from encoder_probe.store.study import Study
from encoder_probe.sweep.stage import Stage
from encoder_probe.sweep.task import Monitor
from encoder_probe.thresholds.protocol import Protocol
from encoder_probe.thresholds.result import Result
from encoder_probe.thresholds.stimuli import build_stimuli

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.thresholds.measure import Measurement

# Separate files, so that a slow twin's checkpoint can never replace a finished result.
RESULT, CHECKPOINT = ".result.npz", ".checkpoint.npz"
# While this marker exists the old result stays in the cube, but the encoder counts as not done.
REDO = ".redo"
_WAYS_OUT = "Add redo=true to measure it again, or choose another out."


def _finished(study: Study, label: str) -> Result | None:
    return None if study.file(label, REDO).exists() else Result.read(study.file(label, RESULT))


def _restore_from_cube(study: Study) -> "xr.Dataset | None":
    """Writes back every result that the cube has and the parts have lost. Returns that cube."""
    from encoder_probe.store.cubes import previous_cube
    from encoder_probe.thresholds.cube import result_from_cube

    cube = previous_cube(study.cube)
    if cube is None or cube.attrs["protocol"] != study.settings():
        return None
    for label in cube.encoder.values:
        if Result.read(study.file(label, RESULT)) is None and cube.distance.sel(encoder=label).notnull().all():
            result_from_cube(cube, label).save(study.file(label, RESULT))
        if not Record(study, label).read():
            Record(study, label).update(state="ended")
    return cube


class ThresholdStage(Stage):
    name = "thresholds"
    model_key = row = "encoder"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.protocol = Protocol.from_mapping(settings["protocol"])
        self.solver = checks.one_of("solver", settings["solver"], ("adaptive", "exact"))
        self.redo = checks.flag("redo", settings["redo"])
        self.options = EncoderOptions.pick(settings)
        super().__init__(settings)
        self._input_sizes = {label: registry.input_size(label, self.options) for label in self.labels}
        build_stimuli(self.protocol)  # refuses a cell with no sample inside

    def shared_settings(self) -> dict[str, Any]:
        return self.protocol.to_json()

    def prepare(self) -> None:
        if self.study.cube.exists():
            _restore_from_cube(self.study)
        for label in self.labels if self.redo else ():
            self.study.file(label, REDO).touch()
            self.study.file(label, CHECKPOINT).unlink(missing_ok=True)

    def _check_settings(self, label: str, earlier: Result) -> None:
        if registry.is_baseline(label):
            return
        stored = earlier.provenance
        # `auto` stands by a plain fp32 run, and by whatever its own guard chose.
        automatic = stored["precision"] if stored["precision_guard"] else "fp32"
        wanted = {
            "solver": self.solver,
            "precision": automatic if self.options.precision == "auto" else self.options.precision,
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

    def run(self, label: str, monitor: Monitor) -> None:
        from encoder_probe.devices import choose_device
        from encoder_probe.thresholds.measure import Measurement

        choose_device(self.options.device)  # before a long download, not after
        encoder = registry.load(label, self.options)
        measurement = Measurement(label, encoder, build_stimuli(self.protocol), self.solver, self.options)
        finished = _finished(self.study, label)
        earlier = finished or Result.read(self.study.file(label, CHECKPOINT))
        if earlier and not measurement.same_model_as(earlier):
            raise ProbeError(f"Its weights or code have changed since {self.study.out} measured it. {_WAYS_OUT}")
        if finished:  # its files were touched, but it is the same model
            result = Result(finished.field, finished.provenance, measurement.result.stamps)
        else:
            if earlier:
                resumed = measurement.resume(earlier)
                monitor.note("resuming" if resumed else "starting again: another device or library made its checkpoint")
            result = self._measure(label, measurement, monitor)
        result.save(self.study.file(label, RESULT))
        for suffix in (REDO, CHECKPOINT):
            self.study.file(label, suffix).unlink(missing_ok=True)

    def _measure(self, label: str, measurement: "Measurement", monitor: Monitor) -> Result:
        share = 0.0

        def checkpoint() -> None:
            measurement.result.save(self.study.file(label, CHECKPOINT))
            monitor.saved(share)

        try:
            for share in measurement.run():
                monitor.progress(share)
                if monitor.checkpoint_due():
                    checkpoint()
        except (KeyboardInterrupt, SystemExit):
            checkpoint()
            raise
        return measurement.result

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
    def collect(cls, study: Study) -> "xr.Dataset | None":
        from encoder_probe.store.cubes import stable_order, write_cube
        from encoder_probe.thresholds.cube import build_cube

        previous = _restore_from_cube(study)
        found = {
            label: result for label in recorded_labels(study) if (result := Result.read(study.file(label, RESULT)))
        }
        if not found:
            return None
        order = stable_order(() if previous is None else previous.encoder.values, found)
        stimuli = build_stimuli(Protocol.from_mapping(study.settings() or {}))
        cube = build_cube(stimuli, {label: found[label] for label in order})
        write_cube(cube, study.cube)
        return cube

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        from encoder_probe.thresholds.summary import print_ranking

        print_ranking(cube)
