"""What only a GPU can show. One is enough, and no Slurm is needed."""

import itertools
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import tensors
from harness import FASHION, Shell, clean_environment, digest, metrics, summary, trainer_pids, wait_until
from tensors import distance, load, weights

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


def test_the_doctor(gpu):
    findings = {each["check"]: each for each in json.loads(gpu.run("yoke doctor --json").out)["findings"]}
    assert findings["versions"]["status"] == findings["all-reduce"]["status"] == "ok"
    assert "right on 2 ranks over nccl" in gpu.run(on_one_gpu(2, "yoke doctor")).out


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


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (1, "--model sepcnn --augment crop,flip,cutout"),
        (2, "--model sepcnn --augment crop,flip,cutout --clip 1"),
        (2, "--model resnet20 --sync-bn --lr 0.001"),
        (2, "--model mlp --optimizer adamw"),
        (2, "--model mlp --precision fp16"),
        # Drop-path is random, and grows with the run. At a real rate, this model's depth would blow up the rounding.
        (1, "--model darts --data synthetic:3x32x32:10:200 --lr 1e-9"),
    ],
)
def test_a_replayed_step_is_the_eager_step(gpu, ranks, flags):
    tensors.write_idx("data", 200, 50)  # each epoch has six regular steps and a short one
    defaults = "TRAINER_DATA=data TRAINER_PRECISION=fp32 TRAINER_LR=0.005"
    for when in ("on", "off"):
        command = f"env {defaults} trainer {flags} --global-batch 32 --epochs 2 --cuda-graph {when} --out {when}"
        gpu.run(on_one_gpu(ranks, command))
    assert [summary(when)["replayed_steps"] for when in ("on", "off")] == [9, 0] and digest(summary("on"))
    assert distance(weights("off"), weights("on"), lambda name: "tracked" not in name) < 1e-4
    losses = [[line["loss"] for line in metrics(when)] for when in ("on", "off")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("nccl", "optimizer=adamw clip=0.05"),
        ("nccl", "optimizer=lbfgs"),
        ("nccl", "loader=1 every=2"),
        ("ucx", "sparse=1"),
    ],
)
def test_a_users_model_learns_as_in_one_process_and_resumes(gpu, backend, words):
    gpu.run(f"own_model plain=1 batch=14 {words} sparse=0")
    command = f"own_model batch=14 global_batch=14 shuffle=0 checkpoint_steps=1 {words}"
    gpu.run(on_one_gpu(3, f"{command} fault=signal", backend), 75)
    gpu.run(on_one_gpu(3, command, backend))
    assert (summary()["device"], summary()["backend"], summary()["resumed_from_step"]) == ("cuda", backend, 4)
    assert distance(load("plain.safetensors"), weights("run")) < 1e-6 and digest(summary())


def test_a_users_buffers_and_data_time(gpu):
    gpu.run(on_one_gpu(2, "own_model model=norm fault=slow_data samples=800 epochs=3 afterwards=12"))
    assert summary()["verdict"]["cause"] == "loading"
    assert weights("run")["seen"] == pytest.approx(3 * sum(range(800)) / 2)


def test_a_plain_program_gets_a_nccl_communicator(gpu):
    assert gpu.run(on_one_gpu(3, "nccl_sum")).out == "1 + ... + 3 = 6\n"


def test_a_bad_file_on_one_rank_makes_its_step_eager_on_all(gpu):
    noise = np.random.default_rng(0)
    for i in range(160):
        Path(f"data/c{i % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"data/c{i % 2}/{i}.bmp").write_bytes(tensors.bmp(noise.integers(0, 256, (32, 32, 3), np.uint8)))
    Path("data/c0/0.bmp").write_bytes(b"")
    flags = f"--data data --val-fraction 0 {EXACT} --global-batch 16 --lr 0.001 --epochs 2 --augment crop,flip"
    for when in ("on", "off"):
        gpu.run(on_one_gpu(2, f"trainer {flags} --cuda-graph {when} --out {when}"))
    assert (summary("on")["replayed_steps"], summary("on")["samples_seen"]) == (20 - 3 - 2, 2 * 159)
    assert distance(weights("off"), weights("on")) < 1e-4


def test_a_spoilt_capture_leaves_the_gpu_and_nccl_usable(gpu):
    out = gpu.run(on_one_gpu(2, "failed_capture")).out
    assert "rank 1 failed" in out and "rank 0 failed" not in out and "4 steps gave 16 and 16" in out


def test_all_ranks_stay_eager_if_one_has_no_room_for_a_graph(gpu):
    flags = "--model resnet18 --data synthetic:3x224x224:10:1024 --batch-per-gpu 64 --steps 6 --precision fp32"
    command = f"trainer {flags} --gpu-memory-limit $((RANK ? 2600 : 8000))M"
    assert "graph  none, as rank 1 cannot capture" in gpu.run(on_one_gpu(2, f"{command} --out run")).out
    assert summary()["replayed_steps"] == 0 and digest(summary())
    gpu.run(on_one_gpu(2, f"{command} --out on --cuda-graph on"), 1).says("rank 1 cannot capture", "--cuda-graph auto")


def test_a_frozen_rank_is_named_while_the_other_replays(gpu):
    running = gpu.start(on_one_gpu(2, "trainer --model mlp --epochs 1000 --timeout 10 --out run"))
    wait_until(lambda: len(metrics()) > 30)
    os.kill(trainer_pids()[1], signal.SIGSTOP)
    running.wait(None, seconds=25).says("rank 1 on", "frozen")


def test_events_account_for_the_wall_time_and_find_a_batch_that_is_too_small(gpu):
    gpu.run(on_one_gpu(1, "trainer --model resnet20 --batch-per-gpu 8 --epochs 2 --trace --out run"))
    result = summary()
    assert sum(result["time"].values()) - result["time"]["saving"] == pytest.approx(result["seconds"], rel=0.05)
    assert result["verdict"]["cause"] == "small_batch"
    updates = [
        event for event in json.loads(Path("run/trace.json").read_text())["traceEvents"] if event["name"] == "update"
    ]
    assert [event["args"]["step"] for event in updates] == list(range(1, result["steps"] + 1))
    assert all(before["ts"] < after["ts"] for before, after in itertools.pairwise(updates))


def test_balancing_captures_the_step_anew(gpu):
    # Rank 1 gets its images late, from one core, and so is given fewer.
    for i in range(2):
        Path(f"data/c{i}").mkdir(parents=True)
        Path(f"data/c{i}/0.bmp").write_bytes(tensors.bmp(np.full((240, 240, 3), 100 + i, np.uint8)))
        for copy in range(1, 3000):
            os.link(f"data/c{i}/0.bmp", f"data/c{i}/{copy}.bmp")
    narrow = "$(test $RANK = 1 && echo env YOKE_SPARE_CPUS= taskset -c ${YOKE_CPUS%%[,-]*})"
    gpu.run(
        on_one_gpu(
            2, f"{narrow} trainer --data data --val-fraction 0 --cache 0 --lr 1e-4 --epochs 4 --balance --out run"
        )
    )
    result = summary()
    assert result["ranks"][0]["batch"] > 1.3 * result["ranks"][1]["batch"] and digest(result)
    assert result["samples_seen"] == 24000 and result["replayed_steps"] > result["steps"] / 2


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
