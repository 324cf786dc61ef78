"""The stages that measure nothing: doctor, fetch, status, collect, report and list_layers."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from encoder_probe.console import say
from encoder_probe.errors import ProbeError, describe
from encoder_probe.stage import Stage, stage_class, studies_in
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Status
from encoder_probe.store.study import Study

Settings = Mapping[str, Any]


def _existing_studies(out: Path) -> list[Study]:
    studies = studies_in(out)
    if not studies:
        raise ProbeError(f"{out} holds no study. Give the out that the sweep was run with.")
    for study in studies:
        study.settings()  # refuses a foreign or newer format
    return studies


def _list(statuses: Mapping[str, Status], *, error: bool = False) -> None:
    for label, status in statuses.items():
        say(f"  {status.state:8} {label}" + (f": {status.detail}" if status.detail else ""), error=error)


def _collect(study: Study) -> bool:
    stage = stage_class(study.stage)
    study.parts.mkdir(parents=True, exist_ok=True)
    with locked(study.parts / "cube.lock"):
        cube = stage.collect(study)
    if cube is not None:
        stage.print_summary(cube)
    if unfinished := {label: status for label, status in stage.statuses(study).items() if status.state != "done"}:
        say(f"Not finished in {study.out} ({study.stage}):", error=True)
        _list(unfinished, error=True)
    if cube is not None:
        say(f"Cube: {study.cube}")
    return cube is not None


def _report(out: Path) -> None:
    from encoder_probe.report.page import build_report

    say(f"Report: {build_report(out)}")


def finish(studies: Iterable[Study]) -> bool:
    """Collects the cubes and builds the reports. False where there was nothing to collect."""
    collected = [study.out for study in dict.fromkeys(studies) if _collect(study)]
    for out in dict.fromkeys(collected):
        _report(out)
    return bool(collected)


def collect(settings: Settings) -> int:
    if not finish(_existing_studies(settings["out"])):
        raise ProbeError(f"Nothing in {settings['out']} is finished yet.")
    return 0


def report(settings: Settings) -> int:
    if not any(study.cube.exists() for study in _existing_studies(settings["out"])):
        raise ProbeError(f"{settings['out']} has no cube yet. stage=collect builds it from what is finished.")
    _report(settings["out"])
    return 0


def status(settings: Settings) -> int:
    """Lists what the study has recorded, and any model that the command names besides."""
    out = settings["out"]
    studies = [Study(out, "thresholds")] if settings["encoder"] and not studies_in(out) else _existing_studies(out)
    for study in studies:
        stage = stage_class(study.stage)
        named = stage.expand(settings[stage.model_key]) if settings[stage.model_key] else []
        statuses = stage.statuses(study)
        statuses |= {label: stage.status(study, label) for label in named if label not in statuses}
        counts = Counter(each.state for each in statuses.values())
        say(f"{study.stage}: " + ", ".join(f"{counts[s]} {s}" for s in ("done", "running", "failed", "missing")))
        _list(statuses)
        if study.cube.exists() and not study.parts.is_dir():
            say("  The task records are gone; stage=collect restores them from the cube.")
    return 0


def _named_models(settings: Settings) -> list[tuple[type[Stage], str]]:
    named = (("thresholds", settings["encoder"]), ("plates", settings["vlm"]), ("plates", settings["judge"]["model"]))
    # All encoder stages fetch alike, and so do all VLM stages.
    return [(stage_class(name), label) for name, value in named if value for label in stage_class(name).expand(value)]


def fetch(settings: Settings) -> int:
    wanted = _named_models(settings)
    if not wanted:
        raise ProbeError("Name what to fetch: +sweep=all, encoder=… or vlm=…")
    failed = 0
    for stage, label in wanted:
        try:
            stage.fetch(label)
            _list({label: Status("ready")})
        except Exception as error:
            failed += 1
            _list({label: Status("failed", describe(error))})
    say(f"{len(wanted) - failed} of {len(wanted)} ready to run offline.")
    return 1 if failed else 0


def list_layers(settings: Settings) -> int:
    from encoder_probe.models.encoders import registry
    from encoder_probe.models.options import EncoderOptions

    labels, options = stage_class("layers").expand(settings["encoder"]), EncoderOptions.pick(settings)
    from encoder_probe.experiments.layers.taps import describe_layers

    for label in labels:
        say(f"{label}\n{describe_layers(registry.load(label, options))}")
    return 0


def doctor(settings: Settings) -> int:
    models = _named_models(settings)
    stage = stage_class("thresholds")(settings) if settings["encoder"] else None  # refuses what a sweep would refuse
    from encoder_probe.cli.doctor import examine

    return examine(settings, models, stage)


MAINTENANCE_COMMANDS: dict[str, Callable[[Settings], int]] = {
    "doctor": doctor,
    "status": status,
    "fetch": fetch,
    "collect": collect,
    "report": report,
    "list_layers": list_layers,
}
