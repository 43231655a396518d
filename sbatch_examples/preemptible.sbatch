#!/bin/bash
# When Slurm preempts the job, the trainer saves. A requeued job keeps its id, so it finds its folder and goes on.
# Submit it with the --partition or --qos that your site preempts.
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

yrun trainer --checkpoint-every 5m "$@" &
# A signal to this script alone (scancel --batch, --signal=B:...) is passed on, and the save is waited for.
trap 'kill -USR1 $!; wait $!; exit' TERM USR1 USR2
wait $!
