"""The stages that measure nothing. Each takes its settings and the launcher, and returns the exit code."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

from pydantic import Field

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments import STAGES, Stage, stages_in
from encoder_probe.experiments.plates import JudgeOptions
from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.vlm.options import BASELINE_NAMES
from encoder_probe.runner import collecting, gate
from encoder_probe.settings import Many, UserPath
from encoder_probe.stage_settings.common import StageSettings, labelled
from encoder_probe.stage_settings.vlm import Vlms, VlmSettings
from encoder_probe.store.changes import complete_change
from encoder_probe.wording import command_line

if TYPE_CHECKING:
    from encoder_probe.runner.cluster import Launcher
    from encoder_probe.runner.finding_rows import Name


class CommandSettings(ThresholdSettings):
    """A sweep's settings, so that its command line serves as it is."""

    vlm: Vlms | None = None
    judge: JudgeOptions = Field(default_factory=JudgeOptions)

    def named_by(self, key: str) -> tuple[ModelSpec, ...]:
        """List the models that `encoder` or `vlm` names."""
        if key == "encoder":
            return self.named()
        if not self.vlm:
            return ()
        return VlmSettings.model_construct(vlm=self.vlm, weights=self.weights, label=self.label).named()

    def models_with_settings(self) -> list[tuple[ModelSpec, StageSettings]]:
        """List the encoders, the VLMs and the judge, each with settings of its own kind."""
        vlms = list(self.vlm or ())
        if self.judge.model:
            vlms.append(self.judge.model)
        vlm_settings = VlmSettings(trust_remote_code=self.trust_remote_code)
        models: list[tuple[ModelSpec, StageSettings]] = [(model, self) for model in self.named()]
        return models + [(model, vlm_settings) for model in vlms]


def _existing(out: Path) -> list[Stage]:
    complete_change(out)
    stages = stages_in(out)
    if not stages:
        raise ProbeError(f"{out} holds no study. Give the out that the sweep was run with.")
    for stage in stages:
        stage.store(out).settings()  # refuses a foreign or newer format
    return stages


def _through_gate(settings: CommandSettings) -> int:
    if settings.gate:
        gate.check_study(settings.out, settings.gate_margin)
    return 0


def _collect(settings: CommandSettings, _: "Launcher | None") -> int:
    studies = [(stage.source or stage.name, settings.out) for stage in _existing(settings.out)]
    if not collecting.finish(studies, settings.report):
        raise ProbeError(f"Nothing in {settings.out} is finished yet.")
    return _through_gate(settings)


def _report(settings: CommandSettings, _: "Launcher | None") -> int:
    if not any(stage.store(settings.out).cube.exists() for stage in _existing(settings.out)):
        raise ProbeError(f"{settings.out} has no cube yet. stage=collect builds it from what is finished.")
    say(f"Report: {collecting.write_report(settings.out)}")
    collecting.show_card(settings.out)
    return _through_gate(settings)


def _status(settings: CommandSettings, _: "Launcher | None") -> int:
    """List what the study has recorded, and any model that the command names besides."""
    is_new = settings.as_given() and not stages_in(settings.out)
    stages = [STAGES["thresholds"]] if is_new else _existing(settings.out)
    for stage in stages:
        store = stage.store(settings.out)
        statuses = collecting.statuses(stage, store)
        statuses |= {model.label: stage.status(store, model.label) for model in settings.named_by(stage.model_key)}
        counts = Counter[str](status.state for status in statuses.values())
        summary = ", ".join(f"{counts[state]} {state}" for state in ("done", "running", "failed", "missing"))
        say(f"{stage.name}: {summary}")
        for label, status in statuses.items():
            say(collecting.status_line(label, status))
        if store.cube.exists() and not store.parts.is_dir():
            say("  The task records are gone; stage=collect restores them from the cube.")
    return 0


def _fetch(settings: CommandSettings, _: "Launcher | None") -> int:
    from encoder_probe.cli.fetching import fetch_all

    models = settings.models_with_settings()
    if not models:
        raise ProbeError("Name what to fetch: +sweep=all, encoder=… or vlm=…")
    return fetch_all(models)


def _list_layers(settings: CommandSettings, _: "Launcher | None") -> int:
    if not settings.as_given():
        raise ProbeError("Name an encoder: encoder=timm:resnet18.a1_in1k.")
    from encoder_probe.experiments.layers.taps import describe_layers
    from encoder_probe.models.encoders import loading

    for model in settings.named():
        say(f"{model.label}\n{describe_layers(loading.load(model, settings))}")
    return 0


def _doctor(settings: CommandSettings, launcher: "Launcher | None") -> int:
    from encoder_probe.cli.doctor import examine

    slurm = launcher if launcher and launcher.cluster == "slurm" else None
    return examine(settings, settings.models_with_settings(), slurm)


class RowSettings(EncoderOptions, StageSettings):
    """A row is named by its label, or by the settings that measured it. Its model need not exist any more."""

    encoder: Many[str] | None = None
    vlm: Many[str] | None = None
    models: Any = None
    sources: Annotated[Many[UserPath] | None, "for stage=merge: the studies to copy into `out`"] = None

    def _members(self, key: str, text: str) -> list[ModelSpec]:
        groups = {
            ("encoder", "roster"): registry.roster(),
            ("encoder", "baselines"): registry.BASELINE_LABELS,
            ("vlm", "baselines"): [f"baseline:{name}" for name in BASELINE_NAMES],
        }
        return [ModelSpec.parse(name) for name in groups.get((key, text), [text])]

    def _name_of_label(self, label: str, stages: list[Stage]) -> "Name":
        """Name a row by its label alone. The study tells whether that is an encoder's or a VLM's."""
        from encoder_probe.runner.finding_rows import Name, labels_in

        keys = {stage.model_key for stage in stages if label in labels_in(stage.store(self.out))}
        if len(keys) > 1:
            raise ProbeError(f"An encoder and a VLM have the label {label}. Write encoder={label} or vlm={label}.")
        key = keys.pop() if keys else "encoder"
        return Name(key, [ModelSpec(label, "", "", given_label=label, input_size=self.input_size)])

    def names(self, label: str | None = None) -> "list[Name]":
        """List what must each match a row. A study need not have every member of a group, such as the roster."""
        from encoder_probe.runner.finding_rows import Name

        if self.models:
            raise ProbeError(f"stage={self.stage} takes encoder=LABEL, and no models file.")
        stages_in(self.out, needs_all=True)  # refuses a study whose code is not all at hand
        stages = _existing(self.out)
        if label and not (self.encoder or self.vlm):
            return [self._name_of_label(label, stages)]

        names = []
        for key, texts in (("encoder", self.encoder), ("vlm", self.vlm)):
            for text in texts or ():
                variants_by_member = [self.variants_of(member) for member in self._members(key, text)]
                names += [Name(key, members) for members in zip(*variants_by_member, strict=True)]
        models = [model for name in names for model in name.models]
        as_stored = {}
        for model, with_label in zip(models, labelled(models, label), strict=True):
            as_stored[model] = replace(with_label, input_size=self._size_of(model))
        return [Name(name.key, [as_stored[model] for model in name.models]) for name in names]

    def _size_of(self, model: ModelSpec) -> int | None:
        """Give the size that the command names, for a model that has one."""
        return registry.input_size(replace(model, input_size=self.input_size)) if self.input_size else None


def _update_report(settings: RowSettings) -> int:
    from encoder_probe.report.page import remove_report

    if settings.report and any(stage.store(settings.out).cube.exists() for stage in stages_in(settings.out)):
        say(f"Report: {collecting.write_report(settings.out)}")
    else:  # an old page would still show the rows as they were
        remove_report(settings.out)
    collecting.show_card(settings.out)
    return 0


def _remove(settings: RowSettings, _: "Launcher | None") -> int:
    from encoder_probe.runner.housekeeping import remove_rows

    names = settings.names(settings.label)
    if not names:
        raise ProbeError("Name the rows to remove: encoder=LABEL, or vlm=LABEL. stage=status lists them.")
    lines, kept = remove_rows(settings.out, names)
    for line in lines:
        say(f"Removed {line}.")
    undo = command_line({"stage": "merge", "sources": [kept], "out": settings.out})
    say(f"What was removed is kept in {kept}, until you delete that folder. To put it back:\n  {undo}")
    return _update_report(settings)


def _rename(settings: RowSettings, _: "Launcher | None") -> int:
    from encoder_probe.runner.housekeeping import rename_row

    names = settings.names() if settings.label else []
    if not settings.label or len(names) != 1:
        raise ProbeError("stage=rename takes one row and its new name: encoder=OLD label=NEW.")
    label = rename_row(settings.out, names[0], settings.label)
    say(f"Renamed {label} to {settings.label}. To resume or check it, add that label to its command.")
    return _update_report(settings)


def _merge(settings: RowSettings, _: "Launcher | None") -> int:
    from encoder_probe.runner.housekeeping import merge_studies

    sources = [path for path in settings.sources or () if path.resolve() != settings.out.resolve()]
    if not sources:
        raise ProbeError("Name the other studies to copy into out: 'sources=[outputs/a,outputs/b]'.")
    merge_studies(sources, settings.out)
    say(f"Merged {', '.join(map(str, sources))} into {settings.out}.")
    return _update_report(settings)


C = TypeVar("C", bound=StageSettings)


@dataclass(frozen=True)
class Command(Generic[C]):
    settings: type[C]
    run: Callable[[C, "Launcher | None"], int]
    purpose: str  # one line, for --help


COMMANDS: dict[str, Command[Any]] = {
    "doctor": Command(CommandSettings, _doctor, "check this machine, the GPU and the models before a long run"),
    "status": Command(CommandSettings, _status, "list what is done, running and failed"),
    "fetch": Command(CommandSettings, _fetch, "download and load the models, for nodes without a network"),
    "collect": Command(CommandSettings, _collect, "build the cubes and the report from what is finished"),
    "report": Command(CommandSettings, _report, "build the report again"),
    "list_layers": Command(CommandSettings, _list_layers, "print an encoder's layers"),
    "remove": Command(RowSettings, _remove, "take rows out of a study"),
    "rename": Command(RowSettings, _rename, "give a row another label"),
    "merge": Command(RowSettings, _merge, "join other studies into this one"),
}
