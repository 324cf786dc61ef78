"""`stage=robustness`. Each scene, lightness and seed is a threshold study of its own, in OUT/robustness/.

A task is one encoder in all of them, so it keeps its GPU and its imported libraries.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from encoder_probe.errors import ModelChanged, NoUntrained, ProbeError, StopSweep, UnknownModel
from encoder_probe.experiments import open_experiment, part
from encoder_probe.experiments.encoder_base import redo
from encoder_probe.experiments.encoder_base.examples import PICTURES, keep_example
from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.encoder_base.provenance import spec_of
from encoder_probe.experiments.robustness.config import RobustnessSettings, folder_name
from encoder_probe.experiments.thresholds.config import ThresholdSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stage.experiment import Experiment
from encoder_probe.stage.monitor import Monitor, PartMonitor
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.changes import copy_new
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.result import RESULT, Result, array_hash

if TYPE_CHECKING:
    import xarray as xr


def _thresholds(out: Path) -> EncoderExperiment:
    return cast(EncoderExperiment, open_experiment(out, "thresholds"))


def _folder_name(protocol: Protocol) -> str:
    return folder_name(protocol.scene, math.nan if protocol.references else protocol.lightness, protocol.seed)


def _part_label(label: str, provenance: dict[str, Any], readout: str) -> str:
    return spec_of(label, provenance | {"readout": ""}).with_readout(readout).label


def _stem(label: str) -> str:
    return label.partition("+")[0]


class RobustnessExperiment(Experiment):
    settings: RobustnessSettings
    model_key = row = "encoder"

    @property
    def folder(self) -> Path:
        return self.study.out / "robustness"

    def _configured(self, out: Path, protocol: Protocol) -> EncoderExperiment:
        values = {key: getattr(self.settings, key) for key in ThresholdSettings.model_fields}
        values |= {"stage": "thresholds", "out": out, "protocol": protocol}
        experiment = _thresholds(out).configure(ThresholdSettings.model_construct(**values))
        experiment.part_of = self.study
        return experiment

    def check(self) -> None:
        self.settings.check()
        self._studies = [self._configured(self.folder / _folder_name(each), each) for each in self.settings.protocols()]

    def _parts(self, model: ModelSpec) -> list[tuple[EncoderExperiment, ModelSpec]]:
        """A baseline has no readouts."""
        readouts = ["default"] if model.is_baseline else self.settings.readouts(model)
        return [(study, model.with_readout(readout)) for study in self._studies for readout in readouts]

    def _record_parts(self, model: ModelSpec) -> None:
        """So that status knows what was asked for."""
        parts = [(each.study.out.name, spec.label) for each, spec in self._parts(model)]
        Record(self.study, model.label).update(parts=parts)

    def _pin(self) -> None:
        for each in self._studies:
            each.study.pin(each.shared)
            each.study.pin_stimuli(each.stimuli_hash())
            keep_example(self.study.out, each.settings.protocol)

    def prepare(self) -> None:
        self._pin()
        if self.settings.redo:
            rows = [(each.study, spec) for model in self.models for each, spec in self._parts(model)]
            redo.mark_all(rows, self.settings)
        for model in self.models:
            for each, spec in self._parts(model):
                each.withdraw_redo(spec)
                self._reuse(each, spec)
            self.is_done(model)  # a refusal must come before the record changes
            self._record_parts(model)

    def _reuse(self, variant: EncoderExperiment, model: ModelSpec) -> None:
        """Copies what stage=thresholds has measured in this study with the same settings."""
        main = _thresholds(self.study.out)
        if (
            self.settings.redo
            or Result.read(variant.study.file(model.label, RESULT))
            or not main.has_result(model.label)
        ):
            return
        with suppress(ProbeError):  # another protocol, solver or precision
            main = self._configured(self.study.out, cast(Protocol, variant.settings.protocol))
            if main.has_finished(model) and (result := Result.read(main.study.file(model.label, RESULT))):
                result.save(variant.study.file(model.label, RESULT))
                Record(variant.study, model.label).update(state="ended")

    def is_done(self, model: ModelSpec) -> bool:
        return all([each.is_done(spec) for each, spec in self._parts(model)])  # noqa: C419 (any of them may refuse)

    def has_finished(self, model: ModelSpec) -> bool:
        return all(each.has_finished(spec) for each, spec in self._parts(model))

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        """A variant that fails, such as a readout that the model lacks, leaves the others to run."""
        self._pin()
        self._record_parts(model)
        parts, faults = self._parts(model), {}
        for each, spec in parts:
            self._reuse(each, spec)
        parts.sort(key=lambda part: not part[0].has_finished(part[1]))  # a changed model is refused before any work
        for place, (each, spec) in enumerate(parts):
            if each.is_done(spec):
                continue
            try:
                each.run(spec, PartMonitor(monitor, each.study.out.name, place, len(parts)))
                Record(each.study, spec.label).update(state="ended")
            except (StopSweep, ModelChanged, NoUntrained, UnknownModel):
                raise
            except ProbeError as error:
                faults[str(error)] = error
                Record(each.study, spec.label).update(state="failed", cause=str(error))
        if faults:
            raise ProbeError(" ".join(faults))

    def has_result(self, label: str) -> bool:
        parts = Record(self.study, label).read().get("parts")
        return parts is not None and all(_thresholds(self.folder / name).has_result(each) for name, each in parts)

    def stimuli_hash(self) -> str:
        """Of the cells at the default lightness and seed. Each variant has a hash of its own, too."""
        return array_hash(*part("thresholds", "cube").stimulus_arrays(self.study.settings()))

    def variant_studies(self) -> Iterator[EncoderExperiment]:
        return (each for each in map(_thresholds, sorted(self.folder.glob("*"))) if each.study.exists())

    def _rows(self, label: str) -> Iterator[tuple[EncoderExperiment, str, str]]:
        """Where this row lies in the variants: the study, its label there, and the readout."""
        for study in self.variant_studies():
            for own in recorded_labels(study.study, hidden=True):
                if _stem(own) == _stem(label):  # which spares reading the others
                    specs = (spec_of(own, row) for row in study.provenance(own))
                    yield from ((study, own, each.readout) for each in specs if each.with_readout("").label == label)

    def own_files(self) -> list[str]:
        return [*super().own_files(), PICTURES, self.folder.name]

    def provenance(self, label: str) -> list[dict[str, Any]]:
        return [row for study, own, _ in self._rows(label) for row in study.provenance(own)]

    def has_work(self, label: str) -> bool:
        return any(self._rows(label))

    def drop_row(self, label: str) -> None:
        asked = [
            (_thresholds(self.folder / name), own) for name, own in Record(self.study, label).read().get("parts") or ()
        ]
        for study, own in [*(row[:2] for row in self._rows(label)), *asked]:
            study.drop_row(own)
        super().drop_row(label)

    def take_row(self, source: Self, label: str, new_label: str) -> None:
        super().take_row(source, label, new_label)
        renamed = {}
        for study, own, readout in list(source._rows(label)):
            renamed[own] = _part_label(new_label, study.provenance(own)[0], readout)
            _thresholds(self.folder / study.study.out.name).take_row(study, own, renamed[own])
        record = Record(self.study, new_label)
        if parts := record.read().get("parts"):
            record.update(parts=[(name, renamed.get(own, new_label)) for name, own in parts])

    def model_of(self, label: str) -> ModelSpec | None:
        return next((spec_of(label, row | {"readout": ""}) for row in self.provenance(label)), None)

    def copy_result(self, label: str, new_label: str) -> bool:
        parts = []
        for study, own, readout in list(self._rows(label)):
            if study.copy_result(own, new := _part_label(new_label, study.provenance(own)[0], readout)):
                parts.append((study.study.out.name, new))
        if parts:
            earlier = map(tuple, Record(self.study, new_label).read().get("parts", ()))  # before a kill
            Record(self.study, new_label).update(state="ended", parts=sorted({*earlier, *parts}))
        return bool(parts)

    def merge_row(self, source: Self, label: str) -> None:
        for study, own, _ in source._rows(label):
            _thresholds(self.folder / study.study.out.name).merge_row(study, own)
        if not self.has_result(label):
            Record(self.study, label).update(**Record(source.study, label).read())

    def merge_shared(self, source: Self) -> None:
        copy_new(source.study.out / PICTURES, self.study.out / PICTURES)
        for each in source.variant_studies():
            _thresholds(self.folder / each.study.out.name).study.pin_like(each.study)

    def collect(self) -> "xr.Dataset | None":
        return part("robustness", "cube").build_cube(self.study, self.variant_studies())
