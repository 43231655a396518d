#!/bin/bash
# Runs a JAX script on eight GPUs, with a process for each.
#   sbatch jax.sbatch with_jax.py
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

# For one process on each node, add --yoke-gpus-per-rank=all.
yrun python3 "$@"
