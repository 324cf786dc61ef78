"""Kills `stage=remove`, `rename` and `merge`. The study must then be wholly as before, or wholly changed."""

import random
import shutil
import subprocess
import time
from collections.abc import Mapping
from itertools import cycle, product
from pathlib import Path

from jobs.fault_sweeps import (
    Cubes,
    EncoderSweep,
    NamingSweep,
    cubes_in,
    end,
    kill_after,
    require,
    start,
    threshold_settings,
    toy,
)
from jobs.support.loopback_api import Api


def _is_same(state: Cubes, other: Cubes) -> bool:
    return state.keys() == other.keys() and all(cube.identical(other[name]) for name, cube in state.items())


def _in_order(state: Cubes) -> Cubes:
    return {name: cube.sortby("encoder" if "encoder" in cube.dims else "model") for name, cube in state.items()}


class ChangeTrial:
    """Its study has a stage of encoders and one of VLMs, so that a change spans two cubes."""

    def __init__(self, folder: Path, api: Api, environment: Mapping[str, str], seed: int) -> None:
        self._environment = environment
        self._random = random.Random(seed)
        self._out = folder / "changed"
        self._whole = folder / "whole"
        self._part = folder / "part"
        on_encoders = EncoderSweep(threshold_settings("adaptive"), environment, self._whole)
        for sweep in (on_encoders, NamingSweep(api, environment, self._whole)):
            sweep.settings.append("report=false")
            end(sweep.start(), 0)
        self._remove = ["stage=remove", f"encoder={toy('second')}", "vlm=openai:first"]
        self._begin_with(self._whole)
        self._run(*self._remove)
        shutil.rmtree(self._out / "removed")
        self._out.rename(self._part)

    def _begin_with(self, study: Path) -> None:
        shutil.rmtree(self._out, ignore_errors=True)
        shutil.copytree(study, self._out)

    def _start(self, *settings: str) -> subprocess.Popen[str]:
        return start([*settings, f"out={self._out}", "report=false"], self._environment)

    def _run(self, *settings: str) -> None:
        end(self._start(*settings), 0)

    def _wait_for(self, process: subprocess.Popen[str], pattern: str) -> float:
        while process.poll() is None and not any((self._out / "parts").glob(pattern)):
            time.sleep(0.001)
        return time.monotonic()

    def _calm(self, study: Path, change: list[str]) -> tuple[Cubes, dict[str, float]]:
        """Give the changed study, and how long it takes to prepare the change and to put it in place."""
        self._begin_with(study)
        process = self._start(*change)
        begun = self._wait_for(process, ".change.*")
        committed = self._wait_for(process, "change")
        while process.poll() is None and (self._out / "parts" / "change").exists():
            time.sleep(0.001)
        seconds = {".change.*": committed - begun, "change": time.monotonic() - committed}
        end(process, 0)
        return cubes_in(self._out), seconds

    def _recovers(self, before: Cubes, after: Cubes, change: list[str]) -> None:
        self._run("stage=collect")
        if _is_same(cubes_in(self._out), before):
            self._run(*change)
        require(_is_same(cubes_in(self._out), after), f"{change[0]} was left half done")
        if change == self._remove:
            self._run("stage=merge", f"sources={next((self._out / 'removed').iterdir())}")
            require(_is_same(_in_order(cubes_in(self._out)), _in_order(before)), "what was removed did not come back")

    def kills(self, total: int) -> str:
        """Aim by turns at the copy, and at the short time in which the files are put in place."""
        changes = [
            (self._whole, self._remove),
            (self._whole, ["stage=rename", "vlm=openai:second", "label=renamed"]),
            (self._part, ["stage=merge", f"sources={self._whole}"]),
            (self._whole, ["stage=rename", f"encoder={toy('first')}", "label=renamed"]),
        ][:total]
        calm = [(study, change, *self._calm(study, change)) for study, change in changes]
        turns = cycle(product(("change", ".change.*"), calm))
        left = total
        committed = 0
        while left:
            phase, (study, change, after, seconds) = next(turns)
            self._begin_with(study)
            process = self._start(*change)
            self._wait_for(process, phase)
            if not kill_after(process, self._random.uniform(0, seconds[phase])):
                end(process, 0)
                continue
            left -= 1
            committed += (self._out / "parts" / "change").exists()
            self._recovers(cubes_in(study), after, change)
        return f"{total} SIGKILLs during remove, rename and merge, {committed} of them while files were put in place"
