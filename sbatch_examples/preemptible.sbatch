#!/bin/bash
# When Slurm preempts the job, the trainer saves a checkpoint. A requeued job keeps its id, so it
# finds its folder and resumes. Submit it with the --partition or --qos that your site preempts.
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-gpu=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

yrun trainer --checkpoint-every 5m "$@" &
# If only this script gets a signal (scancel --batch, --signal=B:...), it forwards the signal and
# waits for the checkpoint.
trap 'kill -USR1 $!; wait $!; exit' TERM USR1 USR2
wait $!
