"""What an experiment must offer to be swept, submitted, resumed, listed, collected and reported."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from encoder_probe.model_spec import ModelSpec
from encoder_probe.stage.config import StageSettings
from encoder_probe.stage.monitor import Monitor
from encoder_probe.store.records import Record, Status, recorded_labels
from encoder_probe.store.scratch import remove
from encoder_probe.store.study import Study, slug

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Printed:
    """A table as a paper would print it. `low` and `high`, or `X_low` and `X_high`, are a column's interval."""

    frame: "pd.DataFrame"
    # The columns whose highest or lowest value is the best, and is bold. A column `rank_by` can decide that.
    highest: Sequence[str] = ()
    lowest: Sequence[str] = ()
    within: Sequence[str] = ()  # the columns that group the rows for that
    digits: int = 3


@dataclass
class Section:
    """An experiment's part of the report. Each figure and table is also exported, as `prefix` and its key."""

    figures: dict[str, "Figure"]
    tables: dict[str, "pd.DataFrame"]
    commands: Sequence[Mapping[str, object]]  # the settings that reproduce the study
    facts: dict[str, Any] = field(default_factory=dict)  # for the experiment's section.html, besides the cube
    prefix: str = ""
    scope: str = ""  # what was run, besides the models, in a few words
    finding: str = ""  # the main result with its uncertainty, in a sentence or two
    warnings: list[str] = field(default_factory=list)  # what limits it
    printed: dict[str, Printed] = field(default_factory=dict)  # for LaTeX, by the keys of `tables`


class Experiment(ABC):
    """One stage of one study. EncoderExperiment and VlmExperiment fill it in.

    It is pickled into workers and SLURM jobs, and only `run` may import torch. Status, collecting and the report
    never `configure` it, so they go by what is stored and cannot use a setting by mistake.
    """

    model_key: ClassVar[str]  # the setting that names the models
    row: ClassVar[str]  # the cube's dimension for them
    models: Sequence[ModelSpec]

    def __init__(self, study: Study) -> None:
        self.study = study

    def configure(self, settings: StageSettings) -> Self:
        self.settings: Any = settings
        self.shared, self.models = settings.shared(), settings.named(self.model_key)
        self.study.check(self.shared)
        self.check()
        return self

    @abstractmethod
    def check(self) -> None:
        """Refuses what it cannot run, and writes nothing."""

    @abstractmethod
    def prepare(self) -> None:
        """Runs once per sweep, after the study's folder exists and before any task."""

    @abstractmethod
    def is_done(self, model: ModelSpec) -> bool:
        """Raises ProbeError where the stored work was made with other settings."""

    @abstractmethod
    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        """Does what is left. The caller holds the task's lock."""

    def has_finished(self, model: ModelSpec) -> bool:
        """Whether all is measured, though `run` may still have to check it."""
        return self.is_done(model)

    def uses_gpu(self, model: ModelSpec) -> bool:
        return self.settings.device != "cpu" and model.backend not in ("baseline", "openai")

    def is_light(self, model: ModelSpec) -> bool:
        """Whether it takes only seconds of a CPU, and so needs no job on a cluster."""
        return model.is_baseline and self.row == "encoder"

    @abstractmethod
    def stimuli_hash(self) -> str:
        """Of what the models are shown. A study records it, and refuses to go on if it ever comes out otherwise."""

    @abstractmethod
    def has_result(self, label: str) -> bool: ...

    @abstractmethod
    def collect(self) -> "xr.Dataset | None":
        """The cube of what is finished, if anything is."""

    def status(self, label: str) -> Status:
        record = Record(self.study, label)
        if record.read().get("hidden") == "left out":
            return Status("done", "left out")
        return Status("done") if not record.is_outdated and self.has_result(label) else record.status()

    def warnings(self, cube: "xr.Dataset") -> list[str]:
        """What its scores leave out, for the terminal and the report."""
        return []

    def report_files(self) -> list[Path]:
        """The files besides the cube that its view of the report is made from."""
        return []

    def restore(self) -> None:  # noqa: B027
        """Writes back into the parts what only the cube still has, where it can."""

    def own_files(self) -> list[str]:
        """The files and folders in `out` that belong to the stage."""
        return [f"parts/{self.study.stage}", self.study.cube.name]

    def rows_of(self, label: str) -> list[str]:
        """The cube's rows that one task makes."""
        return [label]

    def provenance(self, label: str) -> list[dict[str, Any]]:
        """Of an encoder's results and checkpoints under this label."""
        return []

    def model_of(self, label: str) -> ModelSpec | None:
        """Tell which model a row is of, if anything of it has been measured."""
        return None

    def copy_result(self, label: str, new_label: str) -> bool:
        """Copy what is finished of an encoder's row, as a row that is done. False where nothing is."""
        return False

    def describe_row(self, label: str) -> str:
        """Say what the study keeps of a row, for the user who removes it."""
        return "results" if self.has_work(label) else "no results"

    def conclude(self, *, is_finished: bool) -> None:  # noqa: B027
        """Write what the command asked for besides the cube, once its tasks have ended."""

    def files(self, label: str) -> list[Path]:
        """All that the study keeps of this row, outside the cube."""
        return [path for path in self.study.parts.glob(f"{slug(label)}.*") if path.suffix != ".lock"]

    def has_work(self, label: str) -> bool:
        """Whether anything of this row has been measured."""
        return any(not path.name.endswith((".json", ".txt", ".redo")) for path in self.files(label))

    def drop_row(self, label: str) -> None:
        for path in self.files(label):
            remove(path)

    def take_row(self, source: Self, label: str, new_label: str) -> None:
        """Copies a row, from this study or another with the same protocol."""
        slugs = {slug(old): slug(new) for old, new in zip(self.rows_of(label), self.rows_of(new_label), strict=True)}
        for path in source.files(label):
            stem, dot, suffixes = path.name.partition(".")
            name = slugs[stem] + dot + suffixes
            copy = self.study.out / path.parent.relative_to(source.study.out) / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)
        Record(self.study, new_label).update()

    def merge_row(self, source: Self, label: str) -> None:
        """Adds what `source` has of a row. Raises ProbeError where this study has another model under that label."""
        if not self.has_result(label):
            self.drop_row(label)
            self.take_row(source, label, label)

    def pin_like(self, source: Self) -> None:
        """Creates the study with the settings and stimuli of `source`, or checks that it has them."""
        self.study.pin_like(source.study)

    def merge_shared(self, source: Self) -> None:  # noqa: B027
        """Copies the files that belong to no row."""

    def statuses(self) -> dict[str, Status]:
        return {label: self.status(label) for label in recorded_labels(self.study)}
