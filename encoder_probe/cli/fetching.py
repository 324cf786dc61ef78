"""`stage=fetch`: downloads the models and then loads each, so that a fault shows before an allocation is spent."""

import gc
from collections.abc import Sequence

import psutil

from encoder_probe.cli.costs import cost_of
from encoder_probe.console import say
from encoder_probe.errors import describe
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.vlm import hf_files, hf_model
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.runner.collecting import status_line
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.store.records import Status


def _download(model: ModelSpec, settings: StageSettings) -> None:
    if isinstance(settings, EncoderSettings):
        registry.fetch(model)
    else:
        hf_files.fetch(model)


def _load(model: ModelSpec, settings: StageSettings) -> str:
    """Load it on the CPU, or say why that is not tried."""
    if model.backend in registry.USERS_OWN:
        return "not loaded, since your code may need a GPU"
    if model.is_baseline or model.backend == "openai":
        return ""
    needed_gb = cost_of(model, settings, cores=1).host_gb
    if needed_gb > psutil.virtual_memory().available / 1e9:
        return f"not loaded, since that takes about {needed_gb:.0f} GB of memory"
    if isinstance(settings, EncoderSettings):
        loading.load(model, settings)
    else:
        options = AskOptions(device="cpu", precision="bf16_plain", trust_remote_code=settings.trust_remote_code)
        hf_model.load(model.name, options, needs_images=False)
    gc.collect()
    return ""


def fetch_all(models: Sequence[tuple[ModelSpec, StageSettings]]) -> int:
    """Return the exit code. All downloads come first, since a login node may end a process that grows large."""
    downloaded = []
    for model, settings in models:
        try:
            _download(model, settings)
            downloaded.append((model, settings))
        except Exception as error:
            say(status_line(model.label, Status("failed", describe(error))))
    ready = 0
    for model, settings in downloaded:
        try:
            status = Status("ready", _load(model, settings))
        except Exception as error:
            status = Status("failed", describe(error))
        ready += status.state == "ready"
        say(status_line(model.label, status))
    say(f"{ready} of {len(models)} ready to run offline.")
    return 0 if ready == len(models) else 1
