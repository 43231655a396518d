#!/bin/bash
# Runs a script that was written for torchrun on eight GPUs, with no torchrun, address or port.
#   sbatch pytorch-ddp.sbatch ddp.py
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

yrun python3 "$@"
