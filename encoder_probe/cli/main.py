"""Parses the command line into typed settings, and hands them to a sweep or a maintenance command."""

import argparse
import io
import json
import os
import signal
import sys

from pydantic.fields import FieldInfo

from encoder_probe.cli import rows
from encoder_probe.console import say
from encoder_probe.errors import ProbeError, describe, one_of
from encoder_probe.experiments import EXPERIMENTS, settings_class
from encoder_probe.experiments.unused import refuse_unused

MAINTENANCE_COMMANDS = ("doctor", "status", "fetch", "collect", "report", "list_layers")  # in cli.maintenance
_COMMANDS = (*MAINTENANCE_COMMANDS, *rows.COMMANDS)
_ENVIRONMENT = {"USE_HUB_KERNELS": "NO"} | {
    f"{name}_VERBOSITY": "error" for name in ("HF_HUB", "TRANSFORMERS", "DIFFUSERS")
}
_EXAMPLES = """examples:
  python -m encoder_probe +sweep=demo
  python -m encoder_probe +sweep=quick protocol.scene=disc
  python -m encoder_probe +sweep=all +cluster=slurm hydra.launcher.partition=gpu
  python -m encoder_probe encoder=timm:resnet18.a1_in1k,baseline:srgb 'protocol.chromas=[5,20]' out=outputs/mine
  python -m encoder_probe encoder=timm:resnet50 'weights=run/*.ckpt' label=mine out=outputs/mine
  python -m encoder_probe stage=status out=outputs/mine
"""


def all_fields() -> dict[str, FieldInfo]:
    fields = {key: field for name in EXPERIMENTS for key, field in settings_class(name).dotted_fields().items()}
    return fields | {"sources": rows.RowSettings.model_fields["sources"]}


def _settings_help() -> str:
    lines = [f"experiments: {', '.join(EXPERIMENTS)}", f"commands: {', '.join(_COMMANDS)}"]
    lines.append("\nsettings and their defaults:")
    for key, field in all_fields().items():
        default = json.dumps(field.default, default=str).replace('"', "")
        about = "".join(item for item in field.metadata if isinstance(item, str))
        lines.append(f"  {f'{key}: {default}':34} {about}".rstrip())
    return "\n".join(lines)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m encoder_probe",
        description="Measures how vision models see colour.",
        epilog=f"{_EXAMPLES}\n{_settings_help()}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides; commas sweep")
    parser.add_argument("-m", "--multirun", action="store_true", help="Hydra's flag for sweeps; always implied")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="print the config and stop")
    parser.add_argument("--plan", action="store_true", help="set up `out`; print its log folder and the tasks left")
    parser.add_argument("--baselines-here", action="store_true", help="with --plan: first measure the baselines")
    return parser


def _run(arguments: argparse.Namespace) -> int:
    from encoder_probe.cli import config, maintenance
    from encoder_probe.runner.driver import run_sweep

    with config.hydra_session({key: field.default for key, field in all_fields().items()}):
        configs = config.compose_variants(arguments.overrides)
        if arguments.cfg:
            say(config.as_yaml(configs[0], arguments.cfg))
            return 0
        given, launcher = list(map(config.plain, configs)), config.launcher(configs[0])
    variants = []
    for values in given:
        stage = one_of("stage", values.get("stage", "thresholds"), [*EXPERIMENTS, *_COMMANDS])
        command = rows.RowSettings if stage in rows.COMMANDS else maintenance.CommandSettings
        kind = settings_class(stage) if stage in EXPERIMENTS else command
        variants.append(kind.parse({key: values[key] for key in kind.model_fields if key in values} | {"stage": stage}))
    commands = [settings for settings in variants if settings.stage in _COMMANDS]
    if not commands:
        refuse_unused(config.typed_settings(arguments.overrides, all_fields()), variants)
        return run_sweep(
            variants, launcher, maintenance.finish, plan_only=arguments.plan, baselines_here=arguments.baselines_here
        )
    if commands != variants or arguments.plan:
        raise ProbeError(f"stage={commands[0].stage} runs by itself, without --plan or a measuring stage.")
    return max(
        getattr(rows if each.stage in rows.COMMANDS else maintenance, each.stage)(each, launcher) for each in commands
    )


def main(argv: list[str]) -> int:
    """Returns 0, 1 where a model failed, 2 for bad input, or 130 when interrupted."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal may lack Δ, or a character of a label
            stream.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_intermixed_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Workers and jobs inherit these, so they cover a user's factory too.
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        return _run(arguments)
    except (ProbeError, OSError) as error:
        say(f"Error: {describe(error)}", error=True)
        return 2
    except MemoryError:
        say("Error: Out of memory. What was measured is saved; run the same command with more.", error=True)
        return 2
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from the last checkpoint.", error=True)
        return 130
