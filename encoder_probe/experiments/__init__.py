"""The experiments by name. Each is a folder with its settings, measurement, cube and report section."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from encoder_probe.stage.config import StageSettings
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    from encoder_probe.stage.experiment import Experiment


def _in_folder(name: str, prefix: str) -> tuple[str, str]:
    return f"{__name__}.{name}.config:{prefix}Settings", f"{__name__}.{name}.experiment:{prefix}Experiment"


# The settings class and the experiment class. They are named apart, since --help imports only the first.
EXPERIMENTS = {
    "thresholds": _in_folder("thresholds", "Threshold"),
    "human": _in_folder("human", "Human"),
    "layers": _in_folder("layers", "Layer"),
    "confusions": _in_folder("confusions", "Confusion"),
    "colorbench": _in_folder("colorbench", "ColorBench"),
    "plates": _in_folder("plates", "Plates"),
    "finetune": _in_folder("finetune", "Finetune"),
}


def settings_class(name: str) -> type[StageSettings]:
    return resolve_name(EXPERIMENTS[name][0])


def experiment_class(name: str) -> type["Experiment"]:
    return resolve_name(EXPERIMENTS[name][1])


def study_of(out: Path, name: str) -> Study:
    return Study(out, name, defaults=settings_class(name)().shared())


def studies_in(out: Path) -> list[Study]:
    return [study_of(out, name) for name in EXPERIMENTS if Study(out, name).exists()]
