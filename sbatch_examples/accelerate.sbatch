#!/bin/bash
# Runs an Accelerate script on eight GPUs.
#   sbatch accelerate.sbatch with_accelerate.py
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

# To use a config file, as FSDP and DeepSpeed need, keep the launcher. yrun fills in its counts:
#   yrun accelerate launch --config_file fsdp.yaml "$@"
yrun python3 "$@"
