#!/bin/bash
# Trains on two nodes of four GPUs, so the world size is eight. The global batch and the learning
# rate scale with it.
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

yrun trainer "$@"
