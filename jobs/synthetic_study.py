"""Times collect and report on a study of made-up encoders, and gives their peak memory.

The distances are noise around stretched CIELAB. They load the machinery and mean nothing.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from encoder_probe.models.encoders import registry
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.records import Record
from encoder_probe.store.results import Provenance, Result
from encoder_probe.store.study import Store


def write_study(out: Path, labels: list[str], protocol: Protocol) -> None:
    study = Store(out, "thresholds")
    stimuli = build_stimuli(protocol)
    roster = registry.roster()
    study.pin(protocol.to_json())
    offsets = stimuli.lab - stimuli.reference_lab[:, None]
    for index, label in enumerate(labels):
        random = np.random.default_rng(index)
        stretch = np.eye(3) + random.normal(0, random.uniform(0.1, 0.8), (len(offsets), 3, 3))
        distance = 1e-5 * ((offsets @ stretch) ** 2).sum(axis=-1) * random.lognormal(0, 0.02, offsets.shape[:2])
        measured = random.random(distance.shape) < (0.1 if index % 2 else 1)
        provenance = registry.facts(registry.parse(roster[index % len(roster)])) | {
            **dict.fromkeys(("revision", "weights_sha256", "readout", "activation", "device", "versions"), "synthetic"),
            "parameters": int(10 ** random.uniform(6, 9)),
            "metric": "cosine",
            "input_size": 224,
            "solver": "adaptive" if index % 2 else "exact",
            "precision": "fp32",
            "precision_guard": "",
        }
        arrays = {"distance": distance.astype(np.float32), "measured": measured}
        Result(arrays, Provenance.from_json(provenance | {"encoder_name": label})).save(study, label)
        Record(study, label).update(state="ended")


def _time_stage(stage: str, out: Path) -> tuple[float, float]:
    """Give its seconds, and its peak memory in GB."""
    start = time.monotonic()
    shutil.rmtree(out / "report", ignore_errors=True)  # or it would keep the views that it has
    command = [sys.executable, "-m", "encoder_probe", f"stage={stage}", f"out={out}"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"stage={stage} failed")
    return time.monotonic() - start, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[60, 500], help="numbers of encoders")
    print("| encoders | status (s) | collect with report (s) | report alone (s) | peak memory (GB) | page (MB) |")
    print("|---" * 6 + "|")
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder)
            write_study(out, [f"python:synthetic:encoder_{index}" for index in range(size)], Protocol())
            seconds, memory = zip(*(_time_stage(stage, out) for stage in ("status", "collect", "report")), strict=True)
            page = (out / "report" / "index.html").stat().st_size / 1e6
            print(
                f"| {size} | {' | '.join(f'{s:.1f}' for s in seconds)} | {max(memory):.2f} | {page:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
