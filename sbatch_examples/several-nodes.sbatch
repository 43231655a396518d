#!/bin/bash
# Two nodes of four GPUs make one world of eight. The global batch and the rate follow from that.
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

yrun trainer "$@"
