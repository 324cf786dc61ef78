"""What a sweep will download, hold in memory and take in time. All is estimated offline, before any model runs."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.counting import Demand
from encoder_probe.models.encoders.demands import demand_of
from encoder_probe.models.options import CENTRED
from encoder_probe.models.vlm import hf_files
from encoder_probe.models.weights import files, hub
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.stage_settings.encoder import EncoderSettings

_PYTHON_GB = 2.5
_CUDA_CONTEXT_GB = 0.6
_START_SECONDS = 20
_LOADED_MB_A_SECOND = 100  # read, checked and hashed
_GFLOP_A_CORE_SECOND = 50
_LEAST_BATCH = 2  # a centred batch begins with its reference


@dataclass(frozen=True)
class Cost:
    """Of one model. What cannot be told offline is NaN, or None."""

    label: str
    download_gb: float = math.nan
    is_gated: bool | None = None
    host_gb: float = math.nan
    gpu_gb: float = math.nan  # at the batch size that is tried first
    least_gpu_gb: float = math.nan  # once that has been halved as far as it can be
    gpu_minutes: float = math.nan  # on an A100
    cpu_minutes: float = math.nan
    lacking_repo: str = ""  # the hub's id of what the cache lacks


def cores_here() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _lacking_repo(model: ModelSpec) -> str:
    try:
        with hub.cache_only():
            registry.fetch(model)
    except hub.NotCached as repo:
        return str(repo)
    return ""


def _minutes(model: ModelSpec, settings: EncoderSettings, demand: Demand, cores: int, *, on_gpu: bool) -> float:
    settings = settings.resolved(model, demand.gflop * 1e9 / 2, "", on_gpu=on_gpu)
    if not on_gpu:
        pass_seconds = demand.gflop / _GFLOP_A_CORE_SECOND / cores
    elif settings.precision in CENTRED:
        pass_seconds = demand.centred_ms / 1e3
    else:
        pass_seconds = demand.fp32_ms / 1e3
    loading_seconds = _START_SECONDS + demand.file_mb / _LOADED_MB_A_SECOND
    return (loading_seconds + settings.passes() * pass_seconds) / 60


def _of_encoder(model: ModelSpec, settings: EncoderSettings, cores: int) -> Cost:
    if model.backend in registry.USERS_OWN:
        return Cost(model.label, download_gb=0, is_gated=False)
    cost = Cost(model.label, lacking_repo=_lacking_repo(model))
    is_cached = not cost.lacking_repo
    if is_cached:
        cost = replace(cost, download_gb=0, is_gated=False)
    elif facts := registry.described().get(model.source):
        cost = replace(cost, is_gated=facts.get("gated", False))
    demand = demand_of(model, settings)
    if demand is None:
        return cost
    at_rest = _CUDA_CONTEXT_GB + 1.5 * demand.weights_mb / 1e3  # centring keeps a copy in half precision
    return replace(
        cost,
        download_gb=0 if is_cached else demand.file_mb / 1e3,
        host_gb=_PYTHON_GB + 2 * demand.file_mb / 1e3,  # the model, and its file beside it
        gpu_gb=at_rest + (settings.batch_size or demand.batch) * demand.image_mb / 1e3,
        least_gpu_gb=at_rest + _LEAST_BATCH * demand.image_mb / 1e3,
        gpu_minutes=_minutes(model, settings, demand, cores, on_gpu=True),
        cpu_minutes=_minutes(model, settings, demand, cores, on_gpu=False),
    )


def _of_vlm(model: ModelSpec) -> Cost:
    """Go by the size of its files. How long its replies are, and what they hold in memory, shows only when it runs."""
    if model.backend != "hf":
        return Cost(model.label, download_gb=0, is_gated=False, host_gb=_PYTHON_GB, gpu_gb=0, least_gpu_gb=0)
    try:
        with hub.cache_only():
            weights = hf_files.locate(model.name)[0].weights
    except hub.NotCached as repo:
        return Cost(model.label, lacking_repo=str(repo))
    size = sum(path.stat().st_size for path in (weights, *files.shards(weights))) / 1e9
    return Cost(
        model.label, download_gb=0, is_gated=False, host_gb=_PYTHON_GB + size, least_gpu_gb=_CUDA_CONTEXT_GB + size
    )


def cost_of(model: ModelSpec, settings: StageSettings, cores: int) -> Cost:
    """Raise ProbeError for a name that no run could load."""
    return _of_encoder(model, settings, cores) if isinstance(settings, EncoderSettings) else _of_vlm(model)


def with_each_download_once(costs: Iterable[tuple[ModelSpec, Cost]]) -> list[Cost]:
    """Charge a model's files to its first row: its other readouts, sizes and stages use the same."""
    seen = set()
    charged = []
    for model, cost in costs:
        charged.append(replace(cost, download_gb=0) if model.source in seen else cost)
        if cost.download_gb != 0:
            seen.add(model.source)
    return charged
