"""Runs tasks as one SLURM array, through hydra-submitit-launcher."""

import logging
import os
import shutil
import signal
import subprocess
import threading
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from encoder_probe.cli import maintenance
from encoder_probe.console import progress_bars, say
from encoder_probe.errors import ProbeError, describe
from encoder_probe.runner.task import Monitor, Task

_POLL_SECONDS = 5


def has_launcher(config: DictConfig) -> bool:
    return not config.hydra.launcher._target_.endswith(".BasicLauncher")


def check_launcher(config: DictConfig) -> None:
    if _is_slurm(config) and not shutil.which("sbatch"):
        raise ProbeError("+cluster=slurm needs sbatch, which is not on the PATH. Run it on a login node.")


def _is_slurm(config: DictConfig) -> bool:
    return config.hydra.launcher._target_.endswith(".SlurmLauncher")


def slurm_request(config: DictConfig) -> list[str] | None:
    """What each task would ask for, as options of sbatch and srun. None without +cluster=slurm."""
    if not _is_slurm(config):
        return None
    launcher = config.hydra.launcher
    options = {name: launcher[name] for name in ("partition", "account", "qos", "constraint", "gres")}
    options |= {"cpus-per-task": launcher.cpus_per_task, "time": launcher.timeout_min}
    options["mem"] = launcher.mem_gb and f"{launcher.mem_gb}G"
    return [f"--{name}={value}" for name, value in options.items() if value]


def run_array_task(task: Task) -> bool:
    """The body of an array task, on both routes. True where it succeeded."""
    monitor = Monitor(task)
    if "SLURM_JOB_ID" in os.environ:
        # A job that exits on SIGTERM may count as finished and not be requeued: save, and let SLURM end it.
        signal.signal(signal.SIGTERM, lambda *_: monitor.ask_for_checkpoint())
    failure = task.run(monitor)
    monitor.note(f"failed: {failure.cause}" if failure else "done")
    return failure is None


def _launched(tasks: list[Task], config: DictConfig) -> None:
    run_array_task(tasks[config.array_task])
    # The last task collects, in case the user has logged out.
    if all(task.status().state in ("done", "failed") for task in tasks):
        maintenance.finish(task.stage.study for task in tasks)


def _in_queue(job: str) -> bool:
    answer = subprocess.run(["squeue", "--noheader", "--jobs", job], capture_output=True, text=True)
    # A controller that does not answer tells us nothing, so the job counts as still there.
    return bool(answer.stdout.strip()) or (answer.returncode != 0 and "Invalid job id" not in answer.stderr)


def run_on_cluster(tasks: list[Task], config: DictConfig) -> None:
    """Submits, then waits until SLURM holds nothing of the array.

    The launcher's own wait will not do: it ends at the first task that was killed, and without an
    accounting database it never ends.
    """
    logging.getLogger("submitit").setLevel(logging.ERROR)
    context = HydraContext(config_loader=GlobalHydra.instance().config_loader(), callbacks=Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=partial(_launched, tasks), config=config
    )
    # A folder for this submission alone, whose file names then give the job's id.
    logs = Path(launcher.params["submitit_folder"].split("%")[0]) / os.urandom(4).hex()  # type: ignore[attr-defined]
    launcher.params["submitit_folder"] = str(logs)  # type: ignore[attr-defined]
    errors: list[Exception] = []

    def launch() -> None:
        try:
            launcher.launch([[*config.hydra.overrides.task, f"array_task={i}"] for i in range(len(tasks))], 0)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=launch, daemon=True)
    thread.start()
    while True:
        alive = thread.is_alive()
        if submitted := next(logs.glob("*_submitted.pkl"), None):
            break
        if not alive:
            raise ProbeError(f"The submission was refused: {describe(errors[0])}")
        thread.join(0.2)
    job = submitted.name.split("_")[0]
    say(
        f"Submitted {len(tasks)} tasks as job {job}; logs are in {logs}.\n"
        f"It goes on if you leave; `scancel {job}` stops it."
    )

    with progress_bars() as bars:
        bar = bars.add_task(f"job {job}", total=len(tasks))
        while (thread.is_alive() or errors) and (_in_queue(job) if _is_slurm(config) else thread.is_alive()):
            bars.update(bar, completed=sum(task.record.read().get("state") in ("ended", "failed") for task in tasks))
            threading.Event().wait(_POLL_SECONDS)
