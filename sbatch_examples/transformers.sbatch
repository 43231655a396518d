#!/bin/bash
# Runs a script for the Hugging Face Trainer on eight GPUs.
#   sbatch transformers.sbatch with_transformers.py
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

yrun python3 "$@"
