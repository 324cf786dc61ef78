"""Holds a sweep's costs against the free disk and the limits of its jobs, for `--plan` and `stage=doctor`."""

import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

import pandas as pd
import psutil

from encoder_probe.cli.costs import Cost, cores_here, cost_of, with_each_download_once
from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models import cuda
from encoder_probe.runner.cluster import Launcher
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.wording import count, some_of

_SMALLEST_A100_GB = 42.9  # 40 GiB
_GB_IN_A_GIB = 2**30 / 1e9


@dataclass(frozen=True)
class Limits:
    """What each task gets."""

    host_gb: float
    host_advice: str
    cores: int
    gpu_gb: float = 0  # 0 without a GPU, and NaN for one of unknown size
    at_once: int = 1
    minutes: float = math.inf  # before a requeue
    requeues: int = 0

    @property
    def on_gpu(self) -> bool:
        return self.gpu_gb != 0

    @classmethod
    def of_jobs(cls, launcher: Launcher, device: str) -> "Limits":
        options = launcher.options
        gres = str(options.get("gres", ""))
        has_gpu = device != "cpu" and ("gpu" in gres or any(key.startswith("gpus_per") for key in options))
        gpu_gb = 0.0
        if has_gpu:
            gpu_gb = _SMALLEST_A100_GB if "a100" in gres.lower() else math.nan
        return cls(
            host_gb=options.get("mem_gb", math.nan) * _GB_IN_A_GIB,
            host_advice="Raise hydra.launcher.mem_gb.",
            cores=options.get("cpus_per_task", 1),
            gpu_gb=gpu_gb,
            at_once=options.get("array_parallelism", 1),
            minutes=options.get("timeout_min", math.inf),
            requeues=options.get("max_num_timeout", 0),
        )

    @classmethod
    def here(cls, device: str) -> "Limits":
        granted_mib = float(os.environ.get("SLURM_MEM_PER_NODE") or 0)
        gpus = [] if device == "cpu" else cuda.memory_of_gpus()
        host_gb = granted_mib / 1024 * _GB_IN_A_GIB if granted_mib else psutil.virtual_memory().total / 1e9
        return cls(
            host_gb=host_gb,
            host_advice="Run it where there is more, or leave it out.",
            cores=cores_here(),
            gpu_gb=max(gpus, default=0) / 1e9,
            at_once=len(gpus) or 1,
        )


def nearest_folder(path: Path) -> Path:
    """Find the nearest existing folder, in which this one would be made."""
    path = path.absolute()
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _duration(minutes: float) -> str:
    if math.isnan(minutes):
        return "?"
    if minutes < 100:
        return f"{math.ceil(minutes)} min"
    hours = minutes / 60
    return f"{hours:.0f} h" if hours < 72 else f"{hours / 24:.0f} days"


def _gigabytes(size: float) -> str:
    if math.isnan(size):
        return "?"
    return f"{size:.2f}" if 0 < size < 0.1 else f"{size:.1f}"


@dataclass
class Forecast:
    """The costs of the models that are left to run, and what they mean under these limits."""

    costs: pd.DataFrame  # the fields of Cost, for each row
    limits: Limits
    faults: list[str] = field(default_factory=list)  # of names that no run could load

    @classmethod
    def of(cls, rows: Sequence[tuple[ModelSpec, StageSettings]], launcher: Launcher | None, device: str) -> "Forecast":
        limits = Limits.of_jobs(launcher, device) if launcher and launcher.cluster == "slurm" else Limits.here(device)
        costs = []
        faults = []
        for model, settings in rows:
            if model.is_baseline:
                continue
            try:
                costs.append((model, cost_of(model, settings, limits.cores)))
            except ProbeError as error:
                faults.append(f"{model.label}: {error}")
        records = [asdict(cost) for cost in with_each_download_once(costs)]
        table = pd.DataFrame(records, columns=[column.name for column in fields(Cost)])
        return cls(table, limits, faults)

    @property
    def _minutes(self) -> "pd.Series[float]":
        return self.costs.gpu_minutes if self.limits.on_gpu else self.costs.cpu_minutes

    def _labels(self, chosen: "pd.Series[bool]") -> str:
        return some_of(self.costs.label[chosen].unique().tolist())

    def table(self) -> pd.DataFrame:
        """Give a row for each model, and a last one for all: the sums of downloads and times, and the most memory."""
        costs = self.costs
        sums = costs[["download_gb", "gpu_minutes", "cpu_minutes"]].sum(min_count=1)
        total = {"label": "all", "is_gated": "", **sums, **costs[["host_gb", "gpu_gb"]].max()}
        rows = pd.DataFrame([*costs.to_dict("records"), total])
        return pd.DataFrame(
            {
                "model": rows.label,
                "download, GB": rows.download_gb.map(_gigabytes),
                "gated": rows.is_gated.map({True: "yes", False: "no", "": ""}).fillna("?"),
                "host, GB": rows.host_gb.map(_gigabytes),
                "GPU, GB": rows.gpu_gb.map(_gigabytes),
                "estimate, A100": rows.gpu_minutes.map(_duration),
                f"estimate, {count(self.limits.cores, 'CPU core')}": rows.cpu_minutes.map(_duration),
            }
        )

    def remarks(self) -> list[str]:
        """Say how long it will take, and what will slow it without stopping it."""
        limits = self.limits
        lines = []
        if self._minutes.notna().any():
            longest = self._minutes.max()
            whole = max(longest, self._minutes.sum() / limits.at_once)
            device = "A100s" if limits.on_gpu else "the CPU"
            lines.append(
                f"Estimated, not measured: on {device}, with {limits.at_once} at a time, all of it takes about "
                f"{_duration(whole)}, and the longest model {_duration(longest)}. Allow three times that."
            )
        if late := self._labels(self._minutes > limits.minutes):
            lines.append(f"Past the time limit of {limits.minutes:g} min, and so requeued to go on: {late}.")
        cramped = self._labels(self.costs.gpu_gb > limits.gpu_gb)
        if cramped and limits.on_gpu:
            lines.append(f"On a GPU of {limits.gpu_gb:.0f} GB, the batch may be halved for {cramped}.")
        return lines

    def problems(self) -> list[str]:
        """List what would stop a model, each with its cure."""
        from huggingface_hub import constants, get_token

        costs = self.costs
        limits = self.limits
        lines = list(self.faults)
        cache = nearest_folder(Path(constants.HF_HUB_CACHE))
        free = shutil.disk_usage(cache).free / 1e9
        download = costs.download_gb.sum()
        if download > free:
            room = f"The downloads need about {download:.1f} GB, and {cache} has {free:.1f} GB free."
            lines.append(f"{room} Free some space, or set HF_HOME elsewhere.")
        gated = self._labels(costs.is_gated.eq(True))
        if gated and not get_token():
            lines.append(f"Gated, and you are not logged in: {gated}. Accept its terms, and run `hf auth login`.")
        if large := self._labels(costs.host_gb > limits.host_gb):
            need = f"needs up to {costs.host_gb.max():.1f} GB of memory, and a task has {limits.host_gb:.1f} GB"
            lines.append(f"{large} {need}. {limits.host_advice}")
        too_large = self._labels(costs.least_gpu_gb > limits.gpu_gb)
        if too_large and limits.on_gpu:
            lines.append(f"{too_large} cannot fit a GPU of {limits.gpu_gb:.0f} GB. Ask for a larger one.")
        if endless := self._labels(self._minutes > limits.minutes * (1 + limits.requeues)):
            lines.append(f"{endless} would not end within its requeues. Raise hydra.launcher.timeout_min.")
        return lines

    def unchecked(self) -> list[str]:
        """List what cannot be told offline."""
        costs = self.costs
        unknown = {
            "the download of": costs.download_gb.isna(),
            "whether the hub lets you have": costs.is_gated.ne(False),
            "the memory for": costs.host_gb.isna(),
            "the time for": self._minutes.isna(),
        }
        lines = [f"{what} {self._labels(rows)}" for what, rows in unknown.items() if rows.any()]
        if math.isnan(self.limits.gpu_gb):
            lines.append("the memory of the jobs' GPU")
        return lines
