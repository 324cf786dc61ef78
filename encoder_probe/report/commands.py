"""Writes settings back as a command that the shell and Hydra both read as meant."""

import re
import shlex
from collections.abc import Mapping

import xarray as xr
from hydra.core.override_parser.types import Quote, QuotedString

from encoder_probe.experiments.vlm_base.experiment import selection_of
from encoder_probe.models.options import PLAIN
from encoder_probe.models.vlm.replies import all_replies
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import provenance_by_encoder
from encoder_probe.store.records import Record
from encoder_probe.store.study import Study


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_value, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if value is None:
        return "null"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.fullmatch(r"[\w./:@+-]+", text, re.ASCII):
        return text
    return QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()


def command_line(settings: Mapping[str, object]) -> str:
    return " ".join(["python -m encoder_probe", *(shlex.quote(f"{k}={_value(v)}") for k, v in settings.items())])


def protocol_settings(cube: xr.Dataset) -> dict[str, object]:
    """Those that differ from the defaults."""
    protocol, defaults = dict(cube.attrs["protocol"]), Protocol().to_json()
    return {"protocol": protocol.pop("sampling")} | {
        f"protocol.{k}": v for k, v in protocol.items() if v != defaults[k]
    }


def measuring_commands(cube: xr.Dataset, shared: Mapping[str, object]) -> list[str]:
    """For an encoder stage: a command for each combination of settings that its encoders were run with."""
    groups: dict[tuple[tuple[str, object], ...], list[str]] = {}
    for label, row in provenance_by_encoder(cube).items():
        guarded = row["precision_guard"] and row["precision"] not in PLAIN
        run = {"solver": row.get("solver"), "precision": row["precision_setting" if guarded else "precision"]}
        if label.startswith(("python:", "diffusers:")):
            run["input_size"] = row["input_size"]
        if blocks := re.fullmatch(r"(\d+) blocks", row.get("layers", "")):
            run["layers.count"] = blocks[1]
        elif "layers" in row:
            run["layers.names"] = tuple(row["layers"].split())
        groups.setdefault(tuple(item for item in run.items() if item[1] is not None), []).append(label)
    return [
        command_line({**shared, "encoder": labels, **dict(run), "out": "outputs/again"})
        for run, labels in groups.items()
    ]


def asking_commands(study: Study, own: Mapping[str, object]) -> list[str]:
    """For a VLM stage: a command for each model, with the settings that its replies record."""
    commands = []
    for model, lines in all_replies(study).items():
        if not Record(study, model).read():  # an adapter, which its base model's command makes
            continue
        first = next(iter(lines.values()))
        precision = {key: value for key, value in first["identity"].items() if key == "precision"}
        selection = selection_of(study, model)
        settings = {"stage": study.stage, "vlm": model, **own, **selection, **first["settings"], **precision}
        commands.append(command_line(settings | {"out": "outputs/again"}))
    return commands
