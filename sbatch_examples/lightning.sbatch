#!/bin/bash
# Runs a Lightning script on eight GPUs.
#   sbatch lightning.sbatch with_lightning.py
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

yrun python3 "$@"
