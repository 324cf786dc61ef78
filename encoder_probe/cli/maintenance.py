"""The stages that measure nothing. Each command takes the settings and the launcher, and returns the exit code."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from pydantic import Field

from encoder_probe.console import say
from encoder_probe.errors import ProbeError, describe
from encoder_probe.experiments import experiments_in, open_experiment
from encoder_probe.experiments.plates.config import JudgeOptions
from encoder_probe.experiments.thresholds.config import ThresholdSettings
from encoder_probe.experiments.vlm_base.config import Vlms, VlmSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.vlm import hf_files
from encoder_probe.runner import collecting
from encoder_probe.runner.cluster import Launcher
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.changes import complete_change
from encoder_probe.store.records import Status


class CommandSettings(ThresholdSettings):
    """A sweep's settings, so that its command line serves as it is."""

    vlm: Vlms | None = None
    judge: JudgeOptions = Field(default_factory=JudgeOptions)

    def named(self, key: str = "encoder") -> tuple[ModelSpec, ...]:
        if key == "encoder" or not self.vlm:
            return super().named(key)
        return VlmSettings.model_construct(vlm=self.vlm, weights=self.weights, label=self.label).named()

    def fetchers(self) -> dict[str, Callable[[], object]]:
        """For each model that is named, what finds or downloads its files."""
        vlms = filter(None, [*(self.vlm or ()), self.judge.model])
        encoders = {model.label: partial(registry.fetch, model) for model in self.named()}
        return {**encoders, **{model.label: partial(hf_files.fetch, model) for model in vlms}}


def _existing(out: Path) -> list[Experiment]:
    complete_change(out)
    experiments = experiments_in(out)
    if not experiments:
        raise ProbeError(f"{out} holds no study. Give the out that the sweep was run with.")
    for experiment in experiments:
        experiment.study.settings()  # refuses a foreign or newer format
    return experiments


def _report(out: Path) -> None:
    from encoder_probe.report.page import build_report

    say(f"Report: {build_report(out)}")


def finish(experiments: Iterable[Experiment], with_report: bool = True) -> bool:
    """Collects the cubes and builds the reports. False where there was nothing to collect."""
    collected = [experiment.study.out for experiment in experiments if collecting.collect(experiment)]
    for out in dict.fromkeys(collected) if with_report else ():
        _report(out)
    return bool(collected)


def collect(settings: CommandSettings, _: Launcher | None) -> int:
    if not finish(_existing(settings.out), settings.report):
        raise ProbeError(f"Nothing in {settings.out} is finished yet.")
    return 0


def report(settings: CommandSettings, _: Launcher | None) -> int:
    if not any(each.study.cube.exists() for each in _existing(settings.out)):
        raise ProbeError(f"{settings.out} has no cube yet. stage=collect builds it from what is finished.")
    _report(settings.out)
    return 0


def status(settings: CommandSettings, _: Launcher | None) -> int:
    """Lists what the study has recorded, and any model that the command names besides."""
    out = settings.out
    for experiment in (
        [open_experiment(out, "thresholds")] if settings.as_given() and not experiments_in(out) else _existing(out)
    ):
        study, named = experiment.study, [model.label for model in settings.named(experiment.model_key)]
        statuses = experiment.statuses() | {label: experiment.status(label) for label in named}
        counts = Counter(each.state for each in statuses.values())
        say(f"{study.stage}: " + ", ".join(f"{counts[s]} {s}" for s in ("done", "running", "failed", "missing")))
        collecting.print_statuses(statuses)
        if study.cube.exists() and not study.parts.is_dir():
            say("  The task records are gone; stage=collect restores them from the cube.")
    return 0


def fetch(settings: CommandSettings, _: Launcher | None) -> int:
    wanted = settings.fetchers()
    if not wanted:
        raise ProbeError("Name what to fetch: +sweep=all, encoder=… or vlm=…")
    failed = 0
    for label, fetcher in wanted.items():
        try:
            fetcher()
            collecting.print_statuses({label: Status("ready")})
        except Exception as error:
            failed += 1
            collecting.print_statuses({label: Status("failed", describe(error))})
    say(f"{len(wanted) - failed} of {len(wanted)} ready to run offline.")
    return 1 if failed else 0


def list_layers(settings: CommandSettings, _: Launcher | None) -> int:
    if not settings.as_given():
        raise ProbeError("Name an encoder: encoder=timm:resnet18.a1_in1k.")
    from encoder_probe.experiments.layers.taps import describe_layers
    from encoder_probe.models.encoders import loading

    for model in settings.named():
        say(f"{model.label}\n{describe_layers(loading.load(model, settings))}")
    return 0


def doctor(settings: CommandSettings, launcher: Launcher | None) -> int:
    from encoder_probe.cli.doctor import examine

    return examine(settings, settings.fetchers(), launcher if launcher and launcher.cluster == "slurm" else None)
