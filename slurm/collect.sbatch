#!/usr/bin/env bash
# Builds the cube and the report from whatever the array finished.
#SBATCH --job-name=encoder_probe_collect
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=0:30:00
#SBATCH --requeue

exec "$PYTHON" -m encoder_probe "$@" stage=collect
