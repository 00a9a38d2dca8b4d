#!/bin/bash
# Trains a recipe on Slurm, with one task for each card:
#
#   sbatch --nodes=2 recipes/slurm.sh recipes/pi05_libero.yaml /shared/runs/pi05 [FLAGS]
#
# SINEW names the program, if it is not on the PATH. A job that is requeued or submitted again goes
# on from its last checkpoint, on any number of nodes.
#
#SBATCH --job-name=sinew
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# SIGTERM saves a checkpoint, so ask for it five minutes before the time is up.
#SBATCH --signal=TERM@300
set -euo pipefail

recipe=${1:?usage: sbatch slurm.sh RECIPE OUTPUT_DIR [FLAGS]}
output_dir=${2:?name the output folder, which all nodes share, after the recipe}

# Some releases of srun do not inherit --cpus-per-task.
exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${SINEW:-sinew}" train \
  --config_path="$recipe" --output_dir="$output_dir" --resume=auto "${@:3}"
