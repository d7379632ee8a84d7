#!/usr/bin/env bash
# One task for each GPU. Options to sbatch override the lines below:
#   sbatch --nodes 2 launch/slurm.sh pretrain --model MODEL --data rows --out model
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --signal=TERM@600
set -euo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
srun --kill-on-bad-exit llmmt "$@"
