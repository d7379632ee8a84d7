#!/usr/bin/env bash
# The 13 test sets, for any number of systems. The first system is the baseline.
#   eval/evaluate.sh OUT NAME=MODEL_OR_OUTPUTS... [options of llmmt evaluate]
# It is also a Slurm job: sbatch eval/evaluate.sh ...
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=12:00:00
set -euo pipefail

if [[ $# -lt 2 || $2 != *=* ]]; then
    echo "usage: $0 OUT BASELINE=MODEL_OR_OUTPUTS [NAME=MODEL_OR_OUTPUTS...] [options]" >&2
    exit 2
fi
exec llmmt evaluate --suite paper --out "$1" --baseline "${2%%[=:@]*}" --system "${@:2}"
