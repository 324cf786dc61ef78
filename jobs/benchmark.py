"""Times our solvers beside a plain loop and the bare forward pass. docs/reference/speed.md has the method.

It exits 1 where a target is missed. Run it on a machine that does nothing else.
"""

import argparse
import sys
from itertools import cycle
from pathlib import Path

import torch

from encoder_probe.errors import ProbeError
from encoder_probe.models.devices import choose_device, device_name
from encoder_probe.models.encoders import registry
from encoder_probe.stimuli.protocol import Protocol
from jobs import check_roster
from jobs.speed import (
    comparison,
    interfaces,
    linear,
    passes,
    precision,
    projection,
    scenes,
    search,
    stages,
    studies,
    vlm,
    whole_command,
)
from jobs.speed.targets import Target, print_targets
from jobs.speed.timings import Timer
from jobs.support.cached_embedder import DOWNLOADABLE
from jobs.support.random_weights import saved_with_random_weights

GPU_PARTS = ("half", "projection")  # a CPU runs these only on request
PARTS = (
    "linear",
    "passes",
    "comparison",
    "command",
    "card",
    "search",
    "catalogue",
    "interfaces",
    "vlm",
    "studies",
    *stages.STAGES,
    "scenes",
    "errors",
    "kernels",
    "roster",
    *GPU_PARTS,
)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, help="default: all on a GPU, and all but the last two on a CPU")
    add("--encoders", nargs="+", default=DOWNLOADABLE, help="timm: models, or hf: ViT, DINOv2 and SigLIP")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--threads", type=_positive, default=torch.get_num_threads())
    add("--slow-cells", type=_positive, default=2, help="cells for the plain loop (2)")
    add("--exact-cells", nargs="+", type=_positive, default=[72], help="one count, or one for each encoder (72)")
    add("--random-weights", action="store_true", help="needs no network; says nothing of adaptive or the guard")
    add("--out", type=Path, default=Path("outputs/benchmark"))
    add("--resume", action="store_true", help="keep the timings that --out already has")
    args = parser.parse_args()
    if len(args.exact_cells) not in (1, len(args.encoders)):
        parser.error(f"--exact-cells takes one count, or one for each of the {len(args.encoders)} encoders")
    args.exact_cells = dict(zip(args.encoders, cycle(args.exact_cells)))
    if min(args.exact_cells.values()) < args.slow_cells:
        parser.error("--exact-cells must be at least --slow-cells, since exact gives the others' error")
    if args.parts != ["errors"] and not all(spec.startswith(("timm:", "hf:")) for spec in args.encoders):
        parser.error("the plain loop loads timm: and hf: encoders only")
    return args


def _processor() -> str:
    return f"{torch.cpu.get_capabilities().get('cpu_name')} with {torch.backends.cpu.get_cpu_capability()}"


def _measure(args: argparse.Namespace) -> list[Target]:
    device = choose_device(args.device)
    parts = args.parts or [part for part in PARTS if device.type == "cuda" or part not in GPU_PARTS]
    timer = Timer(args.out, device.type, args.threads, args.resume)
    weights = "RANDOM weights" if args.random_weights else "pretrained weights"
    print(f"{device_name(device)}, {args.threads} threads of {_processor()}, torch {torch.__version__}, {weights}\n")
    specs = {
        name: saved_with_random_weights(name, args.out / "weights") if args.random_weights else name
        for name in args.encoders
    }
    first_spec = specs[args.encoders[0]]
    targets = []
    torch.set_num_threads(args.threads)
    if "linear" in parts:
        targets += linear.run()
    if "passes" in parts:
        targets += passes.run(device, registry.roster())
    if "comparison" in parts:
        targets += comparison.run(timer, specs, Protocol(), args.slow_cells, args.exact_cells)
    if "command" in parts:
        targets += whole_command.run(timer, first_spec, args.slow_cells)
    if "card" in parts:
        targets += whole_command.run_card(timer, first_spec)
    if "search" in parts:
        targets += search.run_rates(device, specs)
    if "catalogue" in parts:
        targets += search.run_memory()
    if "scenes" in parts:
        targets += scenes.run(timer, specs, scenes.UNTUNED, args.slow_cells)
    if "half" in parts:
        targets += precision.speeds(timer, specs, Protocol(), args.exact_cells)
    if "interfaces" in parts:
        interfaces.run(device, first_spec)
    if "vlm" in parts:
        targets += vlm.run(device)
    if "studies" in parts:
        studies.run()
    for stage in stages.STAGES:
        if stage in parts:
            targets += stages.run(stage, device, specs)
    if "errors" in parts:
        targets += precision.errors(device, specs, Protocol())
    if "kernels" in parts:
        from jobs.speed import kernels  # which imports the compiler

        kernels.run()
    if "roster" in parts:
        targets += check_roster.run(device, registry.roster())
    if "projection" in parts:
        targets += projection.run(device)
    return targets


def main() -> int:
    try:
        targets = _measure(_arguments())
    except (ProbeError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. --resume goes on.", file=sys.stderr)
        return 130
    if targets:
        print_targets(targets)
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
