"""Parses the command line into typed settings, and hands them to a sweep or a maintenance command."""

import argparse
import io
import json
import os
import re
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from pydantic.fields import FieldInfo

from encoder_probe.cli.commands import COMMANDS, RowSettings
from encoder_probe.console import plain_notices, say
from encoder_probe.errors import GateFailed, ProbeError, describe, one_of
from encoder_probe.experiments import STAGES, Stage, battery, find_stage, refuse_unused
from encoder_probe.imports import is_own_code
from encoder_probe.runner.task import Executor
from encoder_probe.stage_settings.common import StageSettings

_ENVIRONMENT = {
    "USE_HUB_KERNELS": "NO",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    "DIFFUSERS_VERBOSITY": "error",
}
_VERSIONS = ("encoder_probe", "torch", "timm", "transformers", "open_clip_torch", "diffusers")
_EXAMPLES = """examples:
  python -m encoder_probe +sweep=demo
  python -m encoder_probe +sweep=card encoder=timm:resnet18.a1_in1k
  python -m encoder_probe +sweep=quick protocol.scene=disc
  python -m encoder_probe +sweep=all +cluster=slurm hydra.launcher.partition=gpu
  python -m encoder_probe encoder=timm:resnet18.a1_in1k,baseline:srgb 'protocol.chromas=[5,20]' out=outputs/mine
  python -m encoder_probe encoder=timm:resnet50 'weights=run/*.ckpt' label=mine out=outputs/mine
  python -m encoder_probe stage=status out=outputs/mine
"""


def all_fields(users_stages: Iterable[Stage] = ()) -> dict[str, FieldInfo]:
    """List every setting by its key."""
    fields: dict[str, FieldInfo] = {}
    for stage in (*STAGES.values(), *users_stages):
        fields |= stage.settings.dotted_fields()
    return fields | {"sources": RowSettings.model_fields["sources"]}


def _settings_help(fields: Mapping[str, FieldInfo]) -> str:
    lines = ["settings and their defaults:"]
    for key, field in fields.items():
        default = json.dumps(field.default, default=str).replace('"', "")
        about = "".join(item for item in field.metadata if isinstance(item, str))
        setting = f"{key}: {default}"
        lines.append(f"  {setting:34} {about}".rstrip())
    return "\n".join(lines)


def _described(typed: str) -> tuple[str, type[StageSettings], str]:
    """Give the name, the settings and the purpose of what `stage` names."""
    name = typed if is_own_code(typed) else one_of("stage", typed, [*STAGES, battery.NAME, *COMMANDS])
    if name == battery.NAME:
        return name, battery.CardSettings, battery.PURPOSE
    stage = COMMANDS.get(name) or find_stage(name)
    return name, stage.settings, stage.purpose


def _general_help() -> str:
    lines = [_EXAMPLES, "experiments, as stage=NAME:"]
    lines += [f"  {name:16} {stage.purpose}" for name, stage in STAGES.items()]
    lines.append(f"  {battery.NAME:16} {battery.PURPOSE}")
    lines.append("  python:MODULE:STAGE is your own")
    lines.append("\ncommands, as stage=NAME:")
    lines += [f"  {name:16} {command.purpose}" for name, command in COMMANDS.items()]
    lines.append("\nstage=NAME --help lists only that stage's settings.\n")
    lines.append(_settings_help(all_fields()))
    return "\n".join(lines)


def _help(overrides: Sequence[str]) -> str:
    """Describe the stages, or the settings of the one that is named."""
    stages = _typed_stages(overrides)
    if not stages:
        return _general_help()
    name, kind, purpose = _described(stages[-1])
    used = set(kind.used_keys()) - {"stage"}
    fields = {key: field for key, field in kind.dotted_fields().items() if key in used}
    return f"stage={name}: {purpose}\n\n{_settings_help(fields)}"


def _typed_stages(overrides: Sequence[str]) -> list[str]:
    return [override.partition("=")[2] for override in overrides if override.lstrip("+").startswith("stage=")]


def _users_stages(overrides: Sequence[str]) -> list[Stage]:
    names = re.findall(r"python:[^,'\"]*", ",".join(_typed_stages(overrides)))
    return [find_stage(name) for name in names]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m encoder_probe", description="Measures how vision models see colour.", add_help=False
    )
    parser.add_argument("-h", "--help", action="store_true", help="show this help, or with stage=NAME that stage's")
    parser.add_argument("--version", action="store_true", help="print our version and the main libraries'")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides; commas sweep")
    parser.add_argument("-m", "--multirun", action="store_true", help="Hydra's flag for sweeps; always implied")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="print the config and stop")
    parser.add_argument(
        "--plan", action="store_true", help="set up `out`; print the costs, the log folder and the tasks left"
    )
    parser.add_argument("--baselines-here", action="store_true", help="with --plan: first measure the baselines")
    return parser


def _parsed(values: dict[str, Any]) -> StageSettings:
    name, kind, _ = _described(values.get("stage", "thresholds"))
    its_values = {key: values[key] for key in kind.model_fields if key in values}
    return kind.parse(its_values | {"stage": name})


def _run(arguments: argparse.Namespace, here: Executor | None) -> int:
    from encoder_probe.cli import config, sweeps

    fields = all_fields(_users_stages(arguments.overrides))
    overrides = [config.with_text_quoted(override, fields) for override in arguments.overrides]
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
    with config.hydra_session(defaults):
        configs = config.compose_variants(overrides)
        if arguments.cfg:
            say(config.as_yaml(configs[0], arguments.cfg))
            return 0
        values = [config.plain(composed) for composed in configs]
        launcher = config.launcher(configs[0])

    variants = [_parsed(of_variant) for of_variant in values]
    commands = [settings for settings in variants if settings.stage in COMMANDS]
    if not commands:
        refuse_unused(config.typed_settings(overrides, fields), variants)
        options = {"plan_only": arguments.plan, "baselines_here": arguments.baselines_here}
        return sweeps.run_sweep(variants, launcher, here or sweeps.in_pool, **options)
    if commands != variants or arguments.plan:
        raise ProbeError(f"stage={commands[0].stage} runs by itself, without --plan or a measuring stage.")
    return max(COMMANDS[settings.stage].run(settings, launcher) for settings in commands)


def main(argv: list[str], here: Executor | None = None) -> int:
    """Return 0, 1 where a model failed, 2 for bad input, 3 where the gate fails, or 130 when interrupted.

    `here` runs the tasks that stay on this machine, in place of a pool of workers.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal may lack Δ, or a character of a label
            stream.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_intermixed_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Workers and jobs inherit these, so they cover a user's factory too.
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        if arguments.version:
            say("\n".join(f"{name} {version(name)}" for name in _VERSIONS))
            return 0
        if arguments.help:
            say(f"{_parser().format_help()}\n{_help(arguments.overrides)}")
            return 0
        with plain_notices():
            return _run(arguments, here)
    except GateFailed as error:
        say(str(error), error=True)
        return 3
    except (ProbeError, OSError) as error:
        say(f"Error: {describe(error)}", error=True)
        return 2
    except MemoryError:
        say("Error: Out of memory. What was measured is saved; run the same command with more.", error=True)
        return 2
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from the last checkpoint.", error=True)
        return 130
