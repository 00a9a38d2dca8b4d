#!/bin/bash
# Trains a recipe under torchrun. Run it once on each node:
#
#   NNODES=2 NODE_RANK=0 MASTER_ADDR=node0 recipes/torchrun.sh recipes/pi05_libero.yaml /shared/runs/pi05
#
# NPROC is the number of ranks on a node, by default one for each card. SINEW names the program, if it
# is not on the PATH. After a failure torchrun starts the ranks again, and they go on from the last
# checkpoint.
set -euo pipefail

recipe=${1:?usage: torchrun.sh RECIPE OUTPUT_DIR [FLAGS]}
output_dir=${2:?name the output folder, which all nodes share, after the recipe}

exec torchrun --no-python --max-restarts=3 \
  --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --nproc-per-node="${NPROC:-gpu}" \
  --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${MASTER_PORT:-29500}" \
  "${SINEW:-sinew}" train --config_path="$recipe" --output_dir="$output_dir" --resume=auto "${@:3}"
