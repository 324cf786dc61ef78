"""What a stage must offer to be swept, submitted, resumed, listed and collected."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from encoder_probe import checks
from encoder_probe.store.records import Record, Status, recorded_labels
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.runner.task import Monitor

STAGES = {
    "thresholds": "encoder_probe.experiments.thresholds.experiment:ThresholdStage",
    "human": "encoder_probe.experiments.human.experiment:HumanStage",
    "layers": "encoder_probe.experiments.layers.experiment:LayerStage",
    "confusions": "encoder_probe.experiments.confusions.experiment:ConfusionStage",
    "colorbench": "encoder_probe.experiments.colorbench.experiment:ColorBenchStage",
    "plates": "encoder_probe.experiments.plates.experiment:PlatesStage",
    "finetune": "encoder_probe.experiments.finetune.experiment:FinetuneStage",
}


class Stage(ABC):
    """Measures models one by one; each is a task with files of its own. Only `run` and `fetch` may import torch.

    Instances are pickled into workers and SLURM jobs. The class methods need nothing but the study.
    """

    name: ClassVar[str]
    model_key: ClassVar[str]  # the setting that names the models
    row: ClassVar[str]  # the cube's dimension for them

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Validates the settings, and writes nothing."""
        self.study = Study(settings["out"], self.name)
        self.labels = self.expand(settings[self.model_key])
        self.checkpoint_seconds = checks.number("checkpoint_seconds", settings["checkpoint_seconds"], 0, 3600)

    @abstractmethod
    def shared_settings(self) -> dict[str, Any]:
        """What every model in the study must have in common, as JSON."""

    @abstractmethod
    def prepare(self) -> None:
        """Runs once per command, after the study's folder exists and before any task."""

    @abstractmethod
    def is_done(self, label: str) -> bool:
        """Raises ProbeError where the stored work was made with other settings."""

    @abstractmethod
    def uses_gpu(self, label: str) -> bool: ...

    def is_light(self, label: str) -> bool:
        """Whether it takes only seconds of a CPU, and so needs no job on a cluster."""
        return False

    @abstractmethod
    def run(self, label: str, monitor: "Monitor") -> None:
        """Does what is left. The caller holds the task's lock."""

    @classmethod
    @abstractmethod
    def expand(cls, value: object) -> list[str]:
        """The labels that a value of `model_key` stands for."""

    @classmethod
    @abstractmethod
    def fetch(cls, label: str) -> None: ...

    @classmethod
    @abstractmethod
    def has_result(cls, study: Study, label: str) -> bool: ...

    @classmethod
    @abstractmethod
    def collect(cls, study: Study) -> "xr.Dataset | None":
        """Writes the cube, if there is anything to put in it. The caller holds the cube's lock."""

    @classmethod
    @abstractmethod
    def print_summary(cls, cube: "xr.Dataset") -> None: ...

    @classmethod
    def status(cls, study: Study, label: str) -> Status:
        record = Record(study, label)
        if record.read().get("state") != "failed" and cls.has_result(study, label):
            return Status("done")
        return record.status()

    @classmethod
    def statuses(cls, study: Study) -> dict[str, Status]:
        return {label: cls.status(study, label) for label in recorded_labels(study)}


def stage_class(name: str) -> type[Stage]:
    module, _, attribute = STAGES[name].partition(":")
    return getattr(importlib.import_module(module), attribute)


def studies_in(out: Path) -> list[Study]:
    studies = (Study(out, name) for name in STAGES)
    return [study for study in studies if study.parts.is_dir() or study.cube.exists()]
