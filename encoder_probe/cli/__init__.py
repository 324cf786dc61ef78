"""The command line: validate, then hand over to a stage."""

import argparse
import os
import signal
from importlib import resources
from pathlib import Path

from encoder_probe.console import say
from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.hub import without_hub_kernels

_EXAMPLES = """examples:
  python -m encoder_probe +sweep=quick
  python -m encoder_probe +sweep=all +cluster=slurm hydra.launcher.partition=gpu
  python -m encoder_probe encoder=timm:resnet18.a1_in1k,baseline:srgb 'protocol.chromas=[5,20]' out=outputs/mine
  python -m encoder_probe stage=status out=outputs/mine
"""


def _settings_help() -> str:
    conf = resources.files("encoder_probe.conf")
    ours = (conf / "config.yaml").read_text(encoding="utf-8").split("\n\n")[1:-1]
    protocol = (conf / "protocol" / "balanced.yaml").read_text(encoding="utf-8").splitlines()[1:]
    ours.insert(2, "\n".join(["protocol: balanced # or uniform", *(f"protocol.{line}" for line in protocol)]))
    return "settings and their defaults:\n\n" + "\n\n".join(ours)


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
    from omegaconf import OmegaConf

    from encoder_probe import checks, stage
    from encoder_probe.cli import config, maintenance
    from encoder_probe.runner import cluster, driver

    with config.hydra_session():
        configs = config.compose_variants(arguments.overrides)
        variants = [config.plain(item) for item in configs]
        if arguments.cfg:
            launcher = {"hydra": OmegaConf.to_container(configs[0].hydra)}
            shown = {"job": variants[0], "hydra": launcher, "all": launcher | variants[0]}
            say(OmegaConf.to_yaml(shown[arguments.cfg]))
            return 0
        for settings in variants:
            settings["stage"] = checks.one_of(
                "stage", settings["stage"], [*stage.STAGES, *maintenance.MAINTENANCE_COMMANDS]
            )
            if settings["out"] in (None, "") or isinstance(settings["out"], list | dict):
                raise ProbeError("out must name one folder.")
            settings["out"] = Path(str(settings["out"])).expanduser()
        chores = [settings for settings in variants if settings["stage"] in maintenance.MAINTENANCE_COMMANDS]
        if not chores:
            baselines_here = arguments.baselines_here or (cluster.has_launcher(configs[0]) and not arguments.plan)
            return driver.run_sweep(variants, configs[0], plan_only=arguments.plan, baselines_here=baselines_here)
        if len(chores) < len(variants) or arguments.plan:
            raise ProbeError(f"stage={chores[0]['stage']} runs by itself, without --plan or a measuring stage.")
        slurm = {"slurm": cluster.slurm_request(configs[0])}
        return max(maintenance.MAINTENANCE_COMMANDS[settings["stage"]](settings | slurm) for settings in chores)


def main(argv: list[str]) -> int:
    """Returns 0, 1 where a model failed, 2 for bad input, or 130 when interrupted."""
    arguments = _parser().parse_intermixed_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        with without_hub_kernels():  # workers and jobs inherit it, so it covers a user's factory too
            return _run(arguments)
    except (ProbeError, OSError) as error:
        say(f"Error: {describe(error)}", error=True)
        return 2
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from the last checkpoint.", error=True)
        return 130
