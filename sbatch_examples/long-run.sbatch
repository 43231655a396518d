#!/bin/bash
# Trains for longer than the partition's time limit. Shortly before each limit, the trainer saves a
# checkpoint and requeues the job, until the run is done. It needs no --signal.
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

yrun trainer --requeue "$@"
