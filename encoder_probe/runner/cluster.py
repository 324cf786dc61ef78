"""Runs tasks as one SLURM array, through submitit."""

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import submitit

from encoder_probe.console import progress_bars, say
from encoder_probe.errors import ProbeError, describe
from encoder_probe.runner.task import Task

_POLL_SECONDS = 5
# submitit wants every other option prefixed with the kind of cluster.
_COMMON = (
    "name",
    "timeout_min",
    "mem_gb",
    "nodes",
    "cpus_per_task",
    "gpus_per_node",
    "tasks_per_node",
    "stderr_to_stdout",
)


@dataclass(frozen=True)
class _ArrayJob(submitit.helpers.Checkpointable):
    """submitit requeues only a Checkpointable."""

    tasks: list[Task]
    finish: Callable[[], object]
    environment: dict[str, str]

    def __call__(self, index: int) -> None:
        os.environ.update(self.environment)
        self.tasks[index].run_in_array()
        # The last task collects, in case the user has logged out.
        if all(task.status().state in ("done", "failed") for task in self.tasks):
            self.finish()


def _in_queue(job: str) -> bool:
    answer = subprocess.run(["squeue", "--noheader", "--jobs", job], capture_output=True, text=True)
    # A controller that does not answer tells us nothing, so the job counts as still there.
    return bool(answer.stdout.strip()) or (answer.returncode != 0 and "Invalid job id" not in answer.stderr)


@dataclass(frozen=True)
class Launcher:
    cluster: str  # slurm, or local for submitit's stand-in
    options: dict[str, Any]  # the hydra.launcher settings that are set
    environment: dict[str, str]

    def check(self) -> None:
        if self.cluster == "slurm" and not shutil.which("sbatch"):
            raise ProbeError("+cluster=slurm needs sbatch, which is not on the PATH. Run it on a login node.")

    def request(self) -> list[str]:
        """What each task would ask for, as options of sbatch and srun."""
        forms = {name: f"--{name}={{}}" for name in ("partition", "account", "qos", "constraint", "gres")}
        forms |= {"cpus_per_task": "--cpus-per-task={}", "timeout_min": "--time={}", "mem_gb": "--mem={}G"}
        return [form.format(self.options[name]) for name, form in forms.items() if self.options.get(name)]

    def run(self, tasks: list[Task], finish: Callable[[], object]) -> None:
        """Submits, then waits until SLURM holds nothing of the array.

        submitit's own wait will not do on SLURM: without an accounting database it never ends for a killed task.
        """
        logging.getLogger("submitit").setLevel(logging.ERROR)
        options = {key if key in _COMMON else f"{self.cluster}_{key}": value for key, value in self.options.items()}
        folder = options.pop(f"{self.cluster}_submitit_folder")
        try:
            requeues = options.pop("slurm_max_num_timeout", 0)
            executor = submitit.AutoExecutor(folder, self.cluster, slurm_max_num_timeout=requeues)
            executor.update_parameters(**options)
            jobs = executor.map_array(_ArrayJob(tasks, finish, self.environment), range(len(tasks)))
        except Exception as error:
            raise ProbeError(f"The submission was refused: {describe(error)}") from error
        array = jobs[0].job_id.split("_")[0]
        say(f"Submitted {len(tasks)} tasks as job {array}; logs are in {jobs[0].paths.folder}.")
        say(f"It goes on if you leave; `scancel {array}` stops it.")
        with progress_bars() as bars:
            bar = bars.add_task(f"job {array}", total=len(tasks))
            while _in_queue(array) if self.cluster == "slurm" else not all(job.done() for job in jobs):
                bars.update(bar, completed=sum(job.paths.result_pickle.exists() for job in jobs))
                time.sleep(_POLL_SECONDS)
