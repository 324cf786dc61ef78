"""What an experiment must offer to be swept, submitted, resumed, listed, collected and reported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stage.config import StageSettings
from encoder_probe.stage.monitor import Monitor
from encoder_probe.store.records import Record, Status, recorded_labels
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

S = TypeVar("S", bound=StageSettings, covariant=True)


@dataclass
class Section:
    """An experiment's part of the report. Each figure and table is also exported, as `prefix` and its key."""

    figures: dict[str, "Figure"]
    tables: dict[str, "pd.DataFrame"]
    commands: Sequence[Mapping[str, object]]  # the settings that reproduce the study
    facts: dict[str, Any] = field(default_factory=dict)  # for the experiment's section.html
    prefix: str = ""


class Experiment(ABC, Generic[S]):
    """Measures models one by one. Subclass it through EncoderExperiment or VlmExperiment, which fill most of it.

    Instances are pickled into workers and SLURM jobs, and only `run` may import torch. The class methods serve
    commands that have nothing but the stored study.
    """

    title: ClassVar[str]
    model_key: ClassVar[str]  # the setting that names the models
    row: ClassVar[str]  # the cube's dimension for them
    no_model_error: ClassVar[str]  # empty where there is work to do without one

    def __init__(self, study: Study, settings: S) -> None:
        """Refuses what it cannot run, and writes nothing."""
        self.study, self.settings, self.shared = study, settings, settings.shared()
        self.models: Sequence[ModelSpec] = getattr(settings, self.model_key) or ()
        if not self.models and self.no_model_error:
            raise ProbeError(self.no_model_error)
        study.check(self.shared)

    @abstractmethod
    def prepare(self) -> None:
        """Runs once per sweep, after the study's folder exists and before any task."""

    @abstractmethod
    def is_done(self, model: ModelSpec) -> bool:
        """Raises ProbeError where the stored work was made with other settings."""

    @abstractmethod
    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        """Does what is left. The caller holds the task's lock."""

    def uses_gpu(self, model: ModelSpec) -> bool:
        return False

    def is_light(self, model: ModelSpec) -> bool:
        """Whether it takes only seconds of a CPU, and so needs no job on a cluster."""
        return False

    @classmethod
    def stimuli_hash(cls, study: Study) -> str:
        """Of what the models are shown. A study records it, and refuses to go on if it ever comes out otherwise."""
        return ""

    @classmethod
    @abstractmethod
    def has_result(cls, study: Study, label: str) -> bool: ...

    @classmethod
    @abstractmethod
    def collect(cls, study: Study) -> "xr.Dataset | None":
        """The cube of what is finished, if anything is."""

    @classmethod
    @abstractmethod
    def summary(cls, cube: "xr.Dataset") -> "pd.DataFrame":
        """The table that ends a sweep."""

    @classmethod
    @abstractmethod
    def section(cls, study: Study, cube: "xr.Dataset") -> Section: ...

    @classmethod
    def status(cls, study: Study, label: str) -> Status:
        record = Record(study, label)
        if record.read().get("state") != "outdated" and cls.has_result(study, label):
            return Status("done")
        return record.status()

    @classmethod
    def statuses(cls, study: Study) -> dict[str, Status]:
        return {label: cls.status(study, label) for label in recorded_labels(study)}
