#!/usr/bin/env bash
# One task for each GPU. Ten minutes before the time is up, the run saves and stops: submit it again
# to go on. Options to sbatch override the lines below:
#   sbatch --nodes 2 --time 3-0 launch/slurm.sh pretrain --model MODEL --data rows --out model
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@600
set -euo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
# Some versions of srun do not inherit --cpus-per-task from sbatch.
srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" llmmt "$@"
