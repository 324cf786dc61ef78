#!/usr/bin/env bash
# One task of a sweep. submit.sh passes the settings, and options that override the ones below.
#SBATCH --job-name=encoder_probe
#SBATCH --gres=gpu:a100:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=15G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

# SLURM requeues a preempted job by itself, but not one that runs out of time.
requeue() {
  if ((${SLURM_RESTART_COUNT:-0} < 20)); then scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"; fi
}
trap requeue USR1
# The task saves on SIGTERM, and this shell must outlive it.
trap : TERM

"$PYTHON" -m encoder_probe "$@" "array_task=$((${TASK_OFFSET:-0} + SLURM_ARRAY_TASK_ID))" &
task=$!
# A trapped signal ends `wait` early.
while wait "$task"; code=$?; kill -0 "$task" 2>/dev/null; do :; done
exit "$code"
