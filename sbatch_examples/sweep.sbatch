#!/bin/bash
# Tries four learning rates side by side, as a job array. Each run gets a folder of its own, named
# runs/JOB_INDEX-HASH. Compare them at any time, from a login node: yoke status runs/JOB_*
#SBATCH --array=0-3
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

rates=(0.003 0.01 0.03 0.1)
yrun trainer --lr "${rates[$SLURM_ARRAY_TASK_ID]}" "$@"
