#!/bin/bash
# Runs MultiWorkerMirroredStrategy with a worker on each of eight GPUs.
#   sbatch tensorflow.sbatch mirrored.py
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

yrun --yoke-tf-config python3 "$@"
