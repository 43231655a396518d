#!/bin/bash
# A run that is longer than the partition allows. Shortly before each time limit the trainer saves and requeues the
# job, until the run is done. It needs no --signal.
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

yrun trainer --requeue "$@"
