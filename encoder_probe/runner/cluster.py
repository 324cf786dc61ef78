"""Runs tasks as SLURM arrays, through submitit."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import submitit

from encoder_probe.console import plain_notices, progress_bars, say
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
# As sbatch spells them. All others are --their-name=VALUE.
_SBATCH_FORMS = {
    "name": "--job-name={}",
    "timeout_min": "--time={}",
    "mem_gb": "--mem={}G",
    "tasks_per_node": "--ntasks-per-node={}",
}
_ONLY_FOR_SUBMITIT = {
    "additional_parameters",
    "array_parallelism",
    "max_num_timeout",
    "python",
    "setup",
    "signal_delay_s",
    "srun_args",
    "stderr_to_stdout",
    "submitit_folder",
    "teardown",
    "use_srun",
}
_DEFAULT_ARRAY_SIZE = 1001


@dataclass(frozen=True)
class _ArrayJob(submitit.helpers.Checkpointable):
    """submitit requeues only a Checkpointable."""

    tasks: list[Task]
    finish: Callable[[], object]
    environment: dict[str, str]

    def __call__(self, index: int) -> None:
        os.environ.update(self.environment)
        with plain_notices():
            self.tasks[index].run_in_array()
            # The last task collects, in case the user has logged out.
            if all(task.status().state in ("done", "failed") for task in self.tasks):
                self.finish()


def _in_queue(job: str) -> bool:
    answer = subprocess.run(["squeue", "--noheader", "--jobs", job], capture_output=True, text=True)
    # A controller that does not answer tells us nothing, so the job counts as still there.
    return bool(answer.stdout.strip()) or (answer.returncode != 0 and "Invalid job id" not in answer.stderr)


def _largest_array() -> int:
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", config)
    return max(min(map(int, limits), default=_DEFAULT_ARRAY_SIZE), 1)


def _as_option(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return flag
    form = _SBATCH_FORMS.get(name, flag + "={}")
    return form.format(value)


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide the allocation that we may be in, whose requests the new job would inherit."""
    of_the_user = re.compile("SBATCH_|SLURM_(CONF|JWT|CLUSTERS)")
    users_variables = {name: value for name, value in os.environ.items() if of_the_user.match(name)}
    with submitit.helpers.clean_env():
        os.environ.update(users_variables)
        yield


@dataclass(frozen=True)
class Launcher:
    cluster: str  # slurm, or local for submitit's stand-in
    options: dict[str, Any]  # the hydra.launcher settings that are set
    environment: dict[str, str]

    def check(self) -> None:
        if self.cluster != "slurm":
            return
        for program in ("sbatch", "squeue", "scontrol"):
            if not shutil.which(program):
                raise ProbeError(f"+cluster=slurm needs {program}, which is not on the PATH. Run it on a login node.")

    def request(self) -> list[str]:
        """Give what each task would ask for, as options of sbatch and srun."""
        return [_as_option(name, value) for name, value in self.options.items() if name not in _ONLY_FOR_SUBMITIT]

    def try_submission(self, tasks: int) -> str:
        """Give SLURM's reason for refusing an array of this many tasks, if it would. Nothing is submitted."""
        count = min(tasks, _largest_array())
        options = self.request()
        if count > 1:
            at_once = min(count, self.options["array_parallelism"])
            options.append(f"--array=0-{count - 1}%{at_once}")
        further = {"wckey": "submitit"} | self.options.get("additional_parameters", {})
        options += [_as_option(name, value) for name, value in further.items()]
        with _outside_any_job():
            command = ["sbatch", "--test-only", *options, "--wrap=true"]
            answer = subprocess.run(command, capture_output=True, text=True, timeout=30)
        if not answer.returncode:
            return ""
        reason = " ".join(answer.stderr.split())
        return f"{shlex.join(options)}: {reason}"

    def _submit(self, work: _ArrayJob, numbers: range, after: str | None) -> list[submitit.Job[None]]:
        options = {key if key in _COMMON else f"{self.cluster}_{key}": value for key, value in self.options.items()}
        if after:
            options["slurm_dependency"] = f"afterany:{after}"
        folder = options.pop(f"{self.cluster}_submitit_folder")
        try:
            requeues = options.pop("slurm_max_num_timeout", 0)
            executor = submitit.AutoExecutor(folder, self.cluster, slurm_max_num_timeout=requeues)
            executor.update_parameters(**options)
            with _outside_any_job():
                return executor.map_array(work, numbers)
        except Exception as error:
            raise ProbeError(f"The submission was refused: {describe(error)}") from error

    def run(self, tasks: list[Task], finish: Callable[[], object]) -> None:
        """Submit, and then wait until SLURM holds none of the tasks.

        Tasks that do not fit in one array make further ones. Each waits for the last, so `array_parallelism` holds.
        submitit's own wait will not do on SLURM: without an accounting database it never ends for a killed task.
        """
        logging.getLogger("submitit").setLevel(logging.ERROR)
        on_slurm = self.cluster == "slurm"
        work = _ArrayJob(tasks, finish, self.environment)
        size = _largest_array() if on_slurm else len(tasks)
        jobs: list[submitit.Job[None]] = []
        arrays: list[str] = []
        for first in range(0, len(tasks), size):
            numbers = range(first, min(first + size, len(tasks)))
            new = self._submit(work, numbers, after=arrays[-1] if arrays else None)
            jobs += new
            arrays.append(new[0].job_id.split("_")[0])
            say(f"Submitted {len(new)} tasks as job {arrays[-1]}; logs are in {new[0].paths.folder}.")
        say(f"It goes on if you leave; `scancel {' '.join(arrays)}` stops it.")

        def is_running() -> bool:
            if on_slurm:
                return any(_in_queue(array) for array in arrays)
            return not all(job.done() for job in jobs)

        with progress_bars() as bars:
            bar = bars.add_task(f"job {arrays[0]}", total=len(tasks))
            while is_running():
                bars.update(bar, completed=sum(job.paths.result_pickle.exists() for job in jobs))
                time.sleep(_POLL_SECONDS)
