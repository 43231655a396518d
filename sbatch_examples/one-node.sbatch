#!/bin/bash
# Trains on four GPUs of one node. With the plugin enabled, plain srun does the same as yrun.
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

yrun trainer "$@"
