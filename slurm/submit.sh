#!/usr/bin/env bash
# Submits a sweep as plain sbatch arrays with a dependent collect job, and returns without waiting.
#
#   slurm/submit.sh [SBATCH OPTIONS] KEY=VALUE...
#   slurm/submit.sh --partition=gpu --account=lab --time=8:00:00 +sweep=all
#
# Write sbatch's options as --name=value. PYTHON names the interpreter, PARALLEL caps the tasks that
# run at once, and COLLECT_OPTIONS holds further sbatch options for the collect job.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ -z ${PYTHON:-} && -x $here/../.venv/bin/python ]]; then PYTHON=$here/../.venv/bin/python; fi
export PYTHON=${PYTHON:-python3}

array_options=() collect_options=() settings=()
for argument in "$@"; do
  case $argument in
    -m | --multirun) ;;
    +cluster=*) echo "Error: leave out $argument; this script does the submitting." >&2; exit 2 ;;
    --partition=* | --account=* | --qos=* | --reservation=*) array_options+=("$argument") collect_options+=("$argument") ;;
    -*) array_options+=("$argument") ;;
    *) settings+=("$argument") ;;
  esac
done
read -ra more <<<"${COLLECT_OPTIONS:-}"
command -v sbatch >/dev/null || { echo "Error: sbatch is not on the PATH. Run this on a login node." >&2; exit 2; }

# Line 1 is the folder for logs; each further line is a task that is left, with its number first.
# The baselines are measured here and now, since they need no GPU.
plan=$("$PYTHON" -m encoder_probe --plan --baselines-here "${settings[@]}")
logs=$(head -n 1 <<<"$plan")
mkdir -p "$logs"

# An index must be under the cluster's limit, so each array counts from an offset. Each waits for the last, so that
# PARALLEL holds.
size=$(scontrol show config | grep -oE '(MaxArraySize|max_array_tasks) *= *[1-9][0-9]*' | grep -oE '[0-9]+' |
  sort -n | head -n 1) || size=1001
arrays=$(tail -n +2 <<<"$plan" | awk -v size="$size" '
  { offset = $1 - $1 % size; indices[offset] = indices[offset] "," ($1 - offset) }
  END { for (offset in indices) print offset, substr(indices[offset], 2) }' | sort -n)
submitted="" after=()
while read -r offset indices && [[ -n $indices ]]; do
  array=$(TASK_OFFSET=$offset sbatch --parsable --array="$indices%${PARALLEL:-16}" --output="$logs/%A_%a.out" \
    "${array_options[@]}" "${after[@]}" "$here/array.sbatch" "${settings[@]}")
  echo "Array job: ${array%%;*}"
  submitted+=":${array%%;*}"
  after=("--dependency=afterany$submitted")
done <<<"$arrays"
collect=$(sbatch --parsable --output="$logs/%j_collect.out" "${collect_options[@]}" "${after[@]}" "${more[@]}" \
  "$here/collect.sbatch" "${settings[@]}")
echo "Collect job: ${collect%%;*}"
echo "Logs: $logs"
