"""`stage=doctor`: finds what would stop a sweep, before an allocation is spent on it. It leaves nothing on disk."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from encoder_probe.console import say
from encoder_probe.errors import ProbeError, describe
from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.models import cuda
from encoder_probe.models.devices import choose_device, device_name
from encoder_probe.models.weights import hub
from encoder_probe.runner.cluster import Launcher
from encoder_probe.runner.driver import Sweep

Fetchers = Mapping[str, Callable[[], object]]
# A check yields lines for the user, and raises ProbeError with the cause and what to do.
Lines = Iterator[str]

_STUDY_BYTES = 200e6  # several times the cube and report of +sweep=all
_BYTES_PER_MODEL = 400e6  # about a base-size model in fp32


def _device(settings: ThresholdSettings, slurm: Launcher | None) -> Lines:
    device = choose_device(settings.device)
    yield device_name(device)
    if slurm and device.type == "cpu":
        yield f"To examine a compute node: srun {shlex.join(slurm.request())} python -m encoder_probe stage=doctor"


def _driver() -> Lines:
    gpus = cuda.listed_gpus()
    yield f"{gpus[0].driver}, with {len(gpus)} × {gpus[0].name}" if gpus else "no NVIDIA GPU is listed"


def _check_space(folder: Path, needed: float, advice: str) -> str:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed:
        try:
            with tempfile.TemporaryFile(dir=existing) as file:
                file.write(bytes(1 << 20))
                os.fsync(file.fileno())  # a quota may show only now
        except OSError as error:
            raise ProbeError(f"Cannot write in {existing} ({error.strerror}). {advice}") from error
    if free < needed:
        raise ProbeError(f"{existing} has {free / 1e9:.2f} GB free, and needs about {needed / 1e9:.1f} GB. {advice}")
    return f"{free / 1e9:.0f} GB free for {folder}"


def _disk(settings: ThresholdSettings) -> Lines:
    yield _check_space(settings.out, _STUDY_BYTES, "Free some space, or choose another out.")
    if settings.as_given():
        tasks = Sweep([settings.model_copy(update={"stage": "thresholds"})]).tasks  # refuses as a sweep would
        if not settings.redo:
            yield f"{sum(task.plan().is_finished for task in tasks)} of {len(tasks)} encoders are done there"


def _cache(models: Fetchers) -> Lines:
    from huggingface_hub.constants import HF_HUB_CACHE

    missing, faults = [], []
    for label, fetch in models.items():
        try:
            with hub.cache_only():
                fetch()
        except hub.NotCached as repo:
            missing.append(str(repo))
        except ProbeError as error:
            faults.append(f"{label}: {error}")
    yield _check_space(
        Path(HF_HUB_CACHE), len(missing) * _BYTES_PER_MODEL, "Free some space, or set HF_HOME elsewhere."
    )
    if models:
        yield f"{len(models) - len(missing) - len(faults)} of the {len(models)} models named are ready to run offline"
    if faults:
        raise ProbeError(" ".join(faults))
    if missing:
        hub.check_reachable(missing[0])
        yield f"{len(missing)} would be downloaded. If the compute nodes have no network, run stage=fetch first."


def _slurm(launcher: Launcher | None, tasks: int) -> Lines:
    if job := os.environ.get("SLURM_JOB_ID"):
        yield f"inside job {job}"
    if not launcher and not shutil.which("sbatch"):
        yield "no sbatch here, so sweeps run on this machine"
    elif not launcher:
        yield "sbatch is here. Add +cluster=slurm and your hydra.launcher settings to try the request."
    else:
        launcher.check()
        if refusal := launcher.try_submission(tasks):
            advice = "Set hydra.launcher.partition, .account or .gres to what `sinfo -o '%P %G'` shows."
            raise ProbeError(f"SLURM refuses {refusal}. {advice}")
        yield f"would accept {shlex.join(launcher.request())}"


def _report(name: str, check: Callable[[], Lines]) -> bool:
    """Print one check, and tell whether it passed."""
    try:
        for line in check():
            say(f"{name:8}{line}")
            name = ""
    except Exception as error:
        say(f"{name:8}PROBLEM: {describe(error)}")
        return False
    return True


def examine(settings: ThresholdSettings, models: Fetchers, slurm: Launcher | None) -> int:
    from encoder_probe.experiments.thresholds.self_test import self_test

    if slurm and not cuda.listed_gpus():  # a login node need not have the GPU that the jobs ask for
        settings = settings.model_copy(update={"device": "cpu"})
    checks: dict[str, Callable[[], Lines]] = {
        "device": partial(_device, settings, slurm),
        "driver": _driver,
        "torch": lambda: iter([cuda.build()]),
        "disk": partial(_disk, settings),
        "cache": partial(_cache, models),
        "SLURM": partial(_slurm, slurm, len(models)),
    }
    failed = [name for name, check in checks.items() if not _report(name, check)]
    if "device" not in failed and not _report("test", partial(self_test, settings)):
        failed.append("test")
    say(f"A sweep would stop: see {', '.join(failed)}." if failed else "Nothing here would stop a sweep.")
    return 2 if failed else 0
