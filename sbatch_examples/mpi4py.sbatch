#!/bin/bash
# Runs an mpi4py script with a rank on each of eight GPUs.
#   sbatch mpi4py.sbatch with_mpi4py.py
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=1:00:00

# Open MPI uses PMIx, which yrun asks for. For MPICH, add --mpi=pmi2 as you would to srun.
yrun python3 "$@"
