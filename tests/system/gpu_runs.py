"""Helps the suites that need a GPU."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, wait_until

HAS_GPU = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")]


def on_one_gpu(ranks, command, backend="nccl"):
    """Returns a command that runs several ranks on one GPU.

    NCCL allows that if they have different host ids, as it then takes them for different machines.
    """
    prefix = "NCCL_HOSTID=rank$RANK " if backend == "nccl" else ""
    return f"yrun --yoke-local -G1 --yoke-ranks-per-gpu={ranks} sh -c '{prefix}exec {command}'"


def used_gpu_memory():
    """Returns the MiB in use on all GPUs. In a container, the driver may not list the processes."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(int(used) for used in subprocess.check_output(query, timeout=PATIENCE).split())


def peak_gpu_memory(gpu, command, seconds=400):
    """Runs a command, and returns the most MiB that it added to what was in use without it.

    Polling finds the peak because PyTorch's allocator keeps the memory of a step for the next one.
    """
    samples = [used_gpu_memory()]
    running = gpu.start(command)

    def has_ended():
        samples.append(used_gpu_memory())
        return running.child.poll() is not None

    wait_until(has_ended, seconds)
    running.wait()
    return max(samples) - min(samples)
