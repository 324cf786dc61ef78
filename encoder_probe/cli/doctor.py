"""`stage=doctor`: finds what would stop a sweep, before an allocation is spent on it. It leaves nothing on disk."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from encoder_probe.cli.limits import Forecast, nearest_folder
from encoder_probe.console import print_frame, say
from encoder_probe.errors import ProbeError, describe
from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models import cuda
from encoder_probe.models.devices import choose_device, device_name
from encoder_probe.models.weights import hub
from encoder_probe.runner.cluster import Launcher
from encoder_probe.runner.driver import Sweep
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.wording import count

Models = Sequence[tuple[ModelSpec, StageSettings]]
# A check yields lines for the user, and raises ProbeError with the cause and what to do.
Lines = Iterator[str]

_STUDY_BYTES = 200e6  # several times the cube and report of +sweep=all
_PROBE_BYTES = 1 << 20


def _device(settings: ThresholdSettings, slurm: Launcher | None) -> Lines:
    device = choose_device(settings.device)
    yield device_name(device)
    if slurm and device.type == "cpu":
        yield f"To examine a compute node: srun {shlex.join(slurm.request())} python -m encoder_probe stage=doctor"


def _driver() -> Lines:
    gpus = cuda.listed_gpus()
    yield f"{gpus[0].driver}, with {len(gpus)} × {gpus[0].name}" if gpus else "no NVIDIA GPU is listed"


def _check_space(folder: Path, needed: float, advice: str) -> str:
    existing = nearest_folder(folder)
    free = shutil.disk_usage(existing).free
    if needed:
        try:
            with tempfile.TemporaryFile(dir=existing) as file:
                file.write(bytes(_PROBE_BYTES))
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
            finished = sum(task.plan().is_finished for task in tasks)
            yield f"{finished} of {len(tasks)} encoders are done there"


def _cache(forecast: Forecast) -> Lines:
    from huggingface_hub.constants import HF_HUB_CACHE

    missing = sorted(set(forecast.costs.lacking_repo) - {""})
    yield _check_space(Path(HF_HUB_CACHE), _PROBE_BYTES if missing else 0, "Set HF_HOME elsewhere.")
    if missing:
        advice = "If the compute nodes have no network, run stage=fetch first."
        yield f"{count(len(missing), 'model')} would be downloaded. {advice}"
        hub.check_reachable(missing[0])


def _costs(forecast: Forecast) -> Lines:
    if len(forecast.costs):
        yield "estimates for stage=thresholds, from the start"
        print_frame(forecast.table())
    yield from forecast.remarks()
    if problems := forecast.problems():
        raise ProbeError(" ".join(problems))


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


def _unchecked(forecast: Forecast, slurm: Launcher | None) -> list[str]:
    """List what this machine cannot show."""
    lines = []
    if not cuda.listed_gpus():
        lines.append("any GPU, since this machine has none")
    if slurm:
        lines.append("the compute nodes, and what they can reach")
    if len(forecast.costs):
        lines.append("whether the models load, which stage=fetch tries")
    return [*lines, *forecast.unchecked()]


def examine(settings: ThresholdSettings, models: Models, slurm: Launcher | None) -> int:
    from encoder_probe.experiments.thresholds.self_test import self_test

    forecast = Forecast.of(models, slurm, settings.device)
    if slurm and not cuda.listed_gpus():  # a login node need not have the GPU that the jobs ask for
        settings = settings.model_copy(update={"device": "cpu"})
    checks: dict[str, Callable[[], Lines]] = {
        "device": partial(_device, settings, slurm),
        "driver": _driver,
        "torch": lambda: iter([cuda.describe_torch()]),
        "disk": partial(_disk, settings),
        "cache": partial(_cache, forecast),
        "costs": partial(_costs, forecast),
        "SLURM": partial(_slurm, slurm, len(models)),
    }
    failed = [name for name, check in checks.items() if not _report(name, check)]
    if "device" not in failed and not _report("test", partial(self_test, settings)):
        failed.append("test")
    if unchecked := _unchecked(forecast, slurm):
        say(f"Not checked: {'; '.join(unchecked)}.")
    say(f"A sweep would stop: see {', '.join(failed)}." if failed else "Nothing that was checked would stop a sweep.")
    return 2 if failed else 0
