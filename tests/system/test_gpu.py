"""What only a GPU can show. One is enough, and no Slurm is needed."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
import tensors
from harness import FASHION, Shell, clean_environment, digest, summary
from tensors import distance, weights

HAS_GPU = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")]

EXACT = "--precision fp32 --schedule constant --warmup-epochs 0"


@pytest.fixture
def gpu():
    loopback = {"NCCL_SOCKET_IFNAME": "lo", "UCX_NET_DEVICES": "lo", "NCCL_IB_DISABLE": "1"}
    shell = Shell(clean_environment() | loopback | {"TRAINER_DATA": str(FASHION)})
    yield shell
    shell.stop_all()


def on_one_gpu(ranks, command, backend="nccl"):
    """NCCL takes ranks with different host ids to be on different machines, and so lets them share a GPU."""
    prefix = "NCCL_HOSTID=rank$RANK " if backend == "nccl" else ""
    return f"yrun --yoke-local -G1 --yoke-ranks-per-gpu={ranks} sh -c '{prefix}exec {command}'"


@pytest.mark.parametrize(("ranks", "backend"), [(1, "nccl"), (2, "nccl"), (3, "nccl"), (3, "ucx")])
def test_collectives(gpu, ranks, backend):
    assert (
        f"{ranks} ranks agree over {backend} and ucx"
        in gpu.run(on_one_gpu(ranks, "probe collectives --cuda", backend)).out
    )


def test_a_bare_trainer_learns_on_every_gpu(gpu):
    gpu.run("trainer --out run --epochs 5 --global-batch 128")
    result = summary()
    assert (result["device"], result["backend"]) == ("cuda", "nccl")
    assert len({rank["gpu"] for rank in result["ranks"]}) == len(json.loads(gpu.run("yoke plan --json").out)["ranks"])
    assert result["eval"]["correct"] > 0.8 * result["eval"]["total"] and digest(result)


@pytest.mark.parametrize("model", ["mlp", "sepcnn --augment crop,flip,cutout", "resnet20 --sync-bn --optimizer sgd"])
def test_gpu_ranks_agree_with_a_cpu_rank(gpu, model):
    tensors.write_idx("data", 500, 50)
    flags = f"--model {model} --data data {EXACT} --global-batch 47 --lr 0.001 --steps 5"
    gpu.run(f"CUDA_VISIBLE_DEVICES= trainer {flags} --out cpu")
    for backend in ("nccl", "ucx"):
        gpu.run(on_one_gpu(2, f"trainer {flags} --out {backend}", backend))
        assert summary(backend)["backend"] == backend and digest(summary(backend))
        assert distance(weights("cpu"), weights(backend), lambda name: "tracked" not in name) < 1e-4


@pytest.mark.parametrize(
    "flags", ["--precision fp16", "--optimizer adamw --compress bf16", "--micro-batch 16 --clip 1"]
)
def test_other_ways_to_step_learn_and_resume(gpu, flags):
    for more in ("--steps 20", ""):
        gpu.run(on_one_gpu(2, f"trainer --model mlp --epochs 3 --out run {flags} {more}"))
    assert summary()["resumed_from_step"] == 20 and summary()["eval"]["correct"] > 0.75 * summary()["eval"]["total"]


def test_memory_stays_under_its_cap(gpu):
    flags = "--model resnet50 --data synthetic:3x224x224:10:512 --steps 2 --gpu-memory-limit 2G"
    gpu.start(on_one_gpu(2, f"trainer {flags} --batch-per-gpu auto --out auto", "ucx")).wait(seconds=400)
    assert summary("auto")["global_batch"] <= 128
    gpu.run(on_one_gpu(1, f"trainer {flags} --batch-per-gpu 256 --out fixed"), 2).says("fits")


@pytest.mark.parametrize("name", ["KILL", "STOP"])
def test_a_lost_rank_ends_the_step_while_nccl_waits(gpu, name):
    running = gpu.start(on_one_gpu(2, "probe loop --cuda --timeout=10"))
    pid = running.pids(2)[1]
    time.sleep(2)
    os.kill(pid, getattr(signal, "SIG" + name))
    assert "probe: rank 1 on" in running.wait(None, seconds=25).err
