"""These tests show what only a GPU can. They need one that is otherwise idle, and no Slurm."""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import own_loop
import pytest
import tensors
from gpu_runs import NEEDS_GPU, on_one_gpu, peak_gpu_memory
from harness import (
    digest,
    metrics,
    summary,
    trainer_pids,
    wait_until,
)
from tensors import assert_same_training, distance, initial_weights, load, weights
from watching import SCRIPT, findings

pytestmark = NEEDS_GPU

EXACT = "--precision fp32 --schedule constant --warmup-epochs 0"


def assert_close_weights(first, second):
    """Bounds the error by the weights' norm, which is the tighter bound after a large update."""
    assert distance(weights(first), weights(second), lambda name: "tracked" not in name) < 1e-4


@pytest.mark.parametrize(("ranks", "backend"), [(1, "nccl"), (2, "nccl"), (3, "nccl"), (3, "ucx")])
def test_collectives(gpu, ranks, backend):
    assert (
        f"{ranks} ranks agree over {backend} and ucx"
        in gpu.run(on_one_gpu(ranks, "probe collectives --cuda", backend)).out
    )


def test_the_doctor(gpu):
    checks = {
        each["check"]: each for each in json.loads(gpu.run("yoke doctor --json").out)["findings"]
    }
    assert checks["versions"]["status"] == checks["all-reduce"]["status"] == "ok"
    out = gpu.run(on_one_gpu(2, "yoke doctor")).out
    assert "right on 2 ranks over nccl" in out and "NCCL took" in out


def test_a_bare_trainer_learns_on_every_gpu(gpu):
    gpu.run("trainer --out run --epochs 5 --global-batch 128")
    result = summary()
    assert (result["device"], result["backend"]) == ("cuda", "nccl")
    assert len({rank["gpu"] for rank in result["ranks"]}) == len(
        json.loads(gpu.run("yoke plan --json").out)["ranks"]
    )
    assert result["eval"]["correct"] > 0.8 * result["eval"]["total"] and digest(result)


# The bounds leave room for the GPU's own rounding. It flips ReLUs, which moves resnet20's update by
# about 0.5%.
@pytest.mark.parametrize(
    ("model", "within"),
    [
        ("mlp", 0.01),
        ("sepcnn --augment crop,flip,cutout", 0.01),
        ("resnet20 --sync-bn --optimizer sgd", 0.03),
    ],
)
def test_gpu_ranks_agree_with_a_cpu_rank(gpu, model, within):
    tensors.write_idx("data", 500, 50)
    start = initial_weights(gpu, f"--model {model} --data data")
    command = f"trainer --model {model} --data data {EXACT} --global-batch 47 --steps 5"
    gpu.run(f"CUDA_VISIBLE_DEVICES= {command} --lr 0.001 --out cpu")
    gpu.run(on_one_gpu(2, f"{command} --lr 0.0011 --out wrong"))
    for backend in ("nccl", "ucx"):
        gpu.run(on_one_gpu(2, f"{command} --lr 0.001 --out {backend}", backend))
        assert summary(backend)["backend"] == backend and digest(summary(backend))
        assert_close_weights("cpu", backend)
    assert_same_training("cpu", "nccl", "ucx", start=start, within=within, control="wrong")


@pytest.mark.parametrize(
    "flags", ["--precision fp16", "--optimizer adamw --compress bf16", "--micro-batch 16 --clip 1"]
)
def test_other_ways_to_step_learn_and_resume(gpu, flags):
    def train(out, more=""):
        gpu.run(on_one_gpu(2, f"trainer --model mlp --epochs 3 --out {out} {flags} {more}"))

    # The runs are compared soon after the resume, before rounding can drive them apart.
    train("run", "--steps 6")
    tensors.copy_without_momentum("run", "forgetful")
    for out in ("run", "unbroken", "forgetful"):
        train(out, "--steps 12")
    assert summary()["resumed_from_step"] == summary("forgetful")["resumed_from_step"] == 6
    start = initial_weights(gpu, "--model mlp")
    assert_same_training("unbroken", "run", start=start, within=0.03, control="forgetful")

    train("run")
    result = summary()
    assert result["resumed_from_step"] == 12
    assert result["eval"]["correct"] > 0.75 * result["eval"]["total"]


@pytest.mark.parametrize("backend", ["nccl", "ucx"])
def test_sends_and_groups(gpu, backend):
    assert f"agree over {backend}" in gpu.run(on_one_gpu(4, "probe groups --cuda", backend)).out


@pytest.mark.parametrize(
    ("ranks", "flags", "replays"),
    [
        (2, "--optimizer muon --lr 0.001", True),
        (2, "--optimizer lars --lr 1", True),
        (3, "--strategy local --sync-every 3 --lr 0.01", True),
        (3, "--reduce adasum --lr 0.01", True),
        (2, "--bucket-size 64K --lr 0.01", True),
        (1, "--strategy async --lr 0.01", False),
        (4, "--pipeline 2 --clip 1 --lr 0.01", False),
    ],
)
def test_the_other_ways_to_train_agree_with_cpu_ranks(gpu, ranks, flags, replays):
    tensors.write_idx("data", 1000, 50)
    start = initial_weights(gpu, "--model mlp --data data")
    command = f"trainer --model mlp --data data {EXACT} --global-batch 96 --steps 8 {flags}"
    gpu.run(f"CUDA_VISIBLE_DEVICES= yrun --yoke-local -n{ranks} {command} --out cpu")
    gpu.run(on_one_gpu(ranks, f"{command} --out run"))
    assert digest(summary()) and (summary()["replayed_steps"] > 0) == replays
    # On a GPU, Muon orthogonalizes in bfloat16.
    assert_same_training("cpu", "run", start=start, within=0.05 if "muon" in flags else 0.01)


def test_buckets_are_tuned_and_noise_is_measured_under_a_graph(gpu):
    gpu.run(on_one_gpu(2, "trainer --model mlp --epochs 10 --bucket-size auto --out run"))
    result = summary()
    assert result["tuned_bucket_bytes"] and result["replayed_steps"] > 0.9 * result["steps"]
    assert 10 < result["gradient_noise_scale"] < 10_000


def export_odd_model(gpu):
    code = (
        "import odd_model, torch, yoke; "
        "yoke.export(odd_model.OddModel(1, 10), torch.zeros(1, 1, 28, 28), 'odd.pt2')"
    )
    path = f"{Path(__file__).parent}:{os.environ['PYTHONPATH']}"
    gpu.run(f'{sys.executable} -c "{code}"', PYTHONPATH=path)


def test_an_exported_model_is_replayed_and_agrees_with_a_cpu_rank(gpu):
    tensors.write_idx("data", 200, 50)
    export_odd_model(gpu)
    command = f"trainer --model odd.pt2 --data data {EXACT} {TWO_EPOCHS} --optimizer sgd --sync-bn"
    gpu.run(f"CUDA_VISIBLE_DEVICES= {command} --out eager")
    gpu.run(on_one_gpu(2, f"{command} --cuda-graph on --out replayed"))
    assert_nine_replays_with_the_eager_losses()
    gpu.run("trainer --model odd.pt2 --data data --precision bf16 --lr 0.01 --out run")
    assert metrics()[-1]["loss"] < 0.9 * metrics()[0]["loss"]


def train_replayed_and_eager(gpu, ranks, flags, fault):
    """Makes the runs "replayed" and "eager", "again" as a noise floor, and "wrong" as a control."""
    for out, more in (
        ("replayed", "--cuda-graph on"),
        ("eager", "--cuda-graph off"),
        ("again", "--cuda-graph off"),
        ("wrong", f"--cuda-graph on {fault}"),
    ):
        gpu.run(on_one_gpu(ranks, f"trainer {flags} {more} --out {out}"))
    assert summary("eager")["replayed_steps"] == 0 and digest(summary("replayed"))
    assert_close_weights("eager", "replayed")


# Each epoch of 200 samples has six full batches and a short one. The first three steps are eager.
TWO_EPOCHS = "--global-batch 32 --epochs 2"


def assert_nine_replays_with_the_eager_losses():
    assert summary("replayed")["replayed_steps"] == 9
    replayed, eager = ([line["loss"] for line in metrics(out)] for out in ("replayed", "eager"))
    assert len(eager) == 14 and replayed == pytest.approx(eager, rel=1e-3)


@pytest.mark.parametrize(
    ("ranks", "model", "learning_rate", "within"),
    [
        (1, "sepcnn --augment crop,flip,cutout", 0.005, 0.01),
        (2, "sepcnn --augment crop,flip,cutout --clip 1", 0.005, 0.01),
        (2, "resnet20 --sync-bn", 0.001, 0.03),
        (2, "mlp --optimizer adamw", 0.005, 0.01),
        (2, "mlp --precision fp16", 0.005, 0.01),
    ],
)
def test_a_replayed_step_is_the_eager_step(gpu, ranks, model, learning_rate, within):
    tensors.write_idx("data", 200, 50)
    start = initial_weights(gpu, f"--model {model} --data data")
    flags = f"--precision fp32 --model {model} --data data {TWO_EPOCHS} --lr {learning_rate}"
    train_replayed_and_eager(gpu, ranks, flags, fault=f"--lr {1.1 * learning_rate}")
    assert_nine_replays_with_the_eager_losses()
    assert_same_training(
        "eager", "replayed", start=start, within=within, repeat="again", control="wrong"
    )


def test_a_replayed_step_of_darts_gives_the_eager_gradients(gpu):
    # Drop-path is random, and its probability grows with the run. At a real learning rate the depth
    # of this model would blow up the rounding, so the weights stay fixed and momentum is compared.
    flags = f"--precision fp32 --model darts --data synthetic:3x32x32:10:200 {TWO_EPOCHS}"
    train_replayed_and_eager(gpu, 1, f"{flags} --lr 1e-30", fault="--augment none")
    assert_nine_replays_with_the_eager_losses()
    tensors.assert_same_deep_gradients("eager", "replayed", repeat="again", control="wrong")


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
    start = tensors.initial_own_weights(gpu, words)
    gpu.run(f"own_model plain=1 batch=14 {words} sparse=0")
    command = f"own_model batch=14 global_batch=14 shuffle=0 checkpoint_steps=1 {words}"
    gpu.run(on_one_gpu(3, f"{command} fault=signal", backend), 75)
    gpu.run(on_one_gpu(3, command, backend))
    assert (summary()["device"], summary()["backend"], summary()["resumed_from_step"]) == (
        "cuda",
        backend,
        4,
    )
    assert digest(summary())
    tensors.assert_same_parameters(load("plain.safetensors"), weights("run"), start, within=1e-6)


def test_a_users_train_step_is_replayed_and_learns_as_in_one_process(gpu):
    # A layer thaws in the second epoch, so the step is captured twice. Each epoch ends short.
    words = "model=fixed optimizer=adamw clip=0.05 samples=282 batch=14"
    start = tensors.initial_own_weights(gpu, words)
    gpu.run(f"own_model plain=1 {words}")
    command = f"own_model {words} train_step=1 global_batch=14 shuffle=0"
    for out, more in (("replayed", ""), ("eager", "graph=0"), ("wrong", "rate=0.0022")):
        gpu.run(on_one_gpu(2, f"{command} {more} out={out}"))
    assert summary("replayed")["replayed_steps"] >= 26 and summary("eager")["replayed_steps"] == 0
    plain = load("plain.safetensors")
    for out in ("replayed", "eager"):
        tensors.assert_same_parameters(plain, weights(out), start, within=1e-6)
    with pytest.raises(AssertionError):
        tensors.assert_same_parameters(plain, weights("wrong"), start, within=1e-6)


def test_a_replayed_train_step_has_the_eager_dropout_and_stops_at_once(gpu):
    command = "own_model model=norm train_step=1 samples=480 checkpoint_steps=1"
    gpu.run(on_one_gpu(2, f"{command} graph=0 out=eager"))
    # NCCL would wait on the live graph for this time-out, if it were closed.
    gpu.start(on_one_gpu(2, f"{command} fault=signal fault_step=12 timeout=600")).wait(75, 60)
    assert summary()["replayed_steps"] > 0
    gpu.run(on_one_gpu(2, command))
    losses = [[line["loss"] for line in metrics(out)] for out in ("eager", "run")]
    assert len(losses[0]) == 60 and losses[1] == pytest.approx(losses[0], rel=1e-9)


def test_a_train_step_that_cannot_be_captured_stays_eager(gpu):
    # This model waits for the GPU to learn which samples take a rare path.
    words = "samples=282 batch=14 recomputed=0"
    start = tensors.initial_own_weights(gpu, words)
    gpu.run(f"own_model plain=1 {words}")
    done = gpu.run(on_one_gpu(2, f"own_model {words} train_step=1 global_batch=14 shuffle=0"))
    assert done.err.count("graph  none, as rank") == 1 and summary()["replayed_steps"] == 0
    tensors.assert_same_parameters(load("plain.safetensors"), weights("run"), start, within=1e-6)


def test_a_users_buffers_and_data_time(gpu):
    gpu.run(
        on_one_gpu(2, "own_model model=norm fault=slow_data samples=800 epochs=3 afterwards=12")
    )
    assert summary()["verdict"]["cause"] == "loading"
    assert weights("run")["seen"] == pytest.approx(3 * sum(range(800)) / 2)


@pytest.mark.parametrize(("ranks", "backend"), [(3, "nccl"), (2, "ucx")])
def test_a_python_loop_learns_as_one_process_in_every_way(gpu, ranks, backend):
    gpu.start(on_one_gpu(ranks, f"{own_loop.SCRIPT} every_way", backend)).wait(seconds=600)
    for name, way in own_loop.WAYS.items():
        # Muon computes in bfloat16, which a GPU rounds otherwise than the CPU of the reference.
        bound = 0.05 if name in ("autocast", "Muon") else 1e-5
        assert own_loop.error_of(name, **way)[0] < bound and digest(summary(name)), name
    assert summary("SGD")["device"] == "cuda"
    assert (summary("train_step")["replayed_steps"] > 0) == (backend == "nccl")


def test_a_python_loop_alone_uses_the_gpu_and_resumes(gpu):
    command = f"{own_loop.SCRIPT} untidy checkpoint_steps=1"
    gpu.run(f"{command} out=whole")
    gpu.run(f"{command} stop=5", 75)
    gpu.run(command)
    assert (summary()["device"], summary()["world_size"]) == ("cuda", 1)
    losses = [[line["loss"] for line in metrics(out)] for out in ("whole", "run")]
    assert len(losses[0]) == 16 and losses[1] == pytest.approx(losses[0], rel=1e-9)


def test_a_plain_program_gets_a_nccl_communicator(gpu):
    assert gpu.run(on_one_gpu(3, "nccl_sum")).out == "1 + ... + 3 = 6\n"


def test_a_bad_file_on_one_rank_makes_its_step_eager_on_all(gpu):
    noise = np.random.default_rng(0)
    for i in range(160):
        Path(f"data/c{i % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"data/c{i % 2}/{i}.bmp").write_bytes(
            tensors.bmp(noise.integers(0, 256, (32, 32, 3), np.uint8))
        )
    Path("data/c0/0.bmp").write_bytes(b"")
    data = "--data data --val-fraction 0"
    flags = f"{data} {EXACT} --global-batch 16 --lr 0.001 --epochs 2 --augment crop,flip"
    train_replayed_and_eager(gpu, 2, flags, fault="--lr 0.0011")
    result = summary("replayed")
    assert (result["replayed_steps"], result["samples_seen"]) == (20 - 3 - 2, 2 * 159)
    start = initial_weights(gpu, data)
    assert_same_training(
        "eager", "replayed", start=start, within=0.01, repeat="again", control="wrong"
    )


def test_a_spoilt_capture_leaves_the_gpu_and_nccl_usable(gpu):
    out = gpu.run(on_one_gpu(2, "failed_capture")).out
    assert "rank 1 failed" in out and "rank 0 failed" not in out and "4 steps gave 16 and 16" in out


def test_all_ranks_stay_eager_if_one_has_no_room_for_a_graph(gpu):
    flags = "--model resnet18 --data synthetic:3x224x224:10:1024 --batch-per-gpu 64 --steps 6"
    flags += " --precision fp32"
    command = f"trainer {flags} --gpu-memory-limit $((RANK ? 2600 : 8000))M"
    assert (
        "graph  none, as rank 1 cannot capture"
        in gpu.run(on_one_gpu(2, f"{command} --out run")).out
    )
    assert summary()["replayed_steps"] == 0 and digest(summary())
    gpu.run(on_one_gpu(2, f"{command} --out on --cuda-graph on"), 1).says(
        "rank 1 cannot capture", "--cuda-graph auto"
    )


@pytest.mark.alone
def test_a_frozen_rank_is_named_while_the_other_replays(gpu):
    running = gpu.start(on_one_gpu(2, "trainer --model mlp --epochs 1000 --timeout 10 --out run"))
    wait_until(lambda: len(metrics()) > 30)
    os.kill(trainer_pids()[1], signal.SIGSTOP)
    running.wait(None, seconds=25).says("rank 1 on", "frozen")


@pytest.mark.alone
def test_events_account_for_the_wall_time_and_find_a_batch_that_is_too_small(gpu):
    gpu.run(
        on_one_gpu(1, "trainer --model resnet20 --batch-per-gpu 8 --epochs 2 --trace --out run")
    )
    result = summary()
    assert sum(result["time"].values()) - result["time"]["saving"] == pytest.approx(
        result["seconds"], rel=0.05
    )
    assert result["verdict"]["cause"] == "small_batch"
    updates = [
        event
        for event in json.loads(Path("run/trace.json").read_text())["traceEvents"]
        if event["name"] == "update"
    ]
    assert [event["args"]["step"] for event in updates] == list(range(1, result["steps"] + 1))
    assert all(before["ts"] < after["ts"] for before, after in itertools.pairwise(updates))


@pytest.mark.alone
def test_balancing_captures_the_step_anew(gpu):
    # Rank 1 gets its images late, from one core, and so is given fewer.
    for i in range(2):
        Path(f"data/c{i}").mkdir(parents=True)
        Path(f"data/c{i}/0.bmp").write_bytes(tensors.bmp(np.full((240, 240, 3), 100 + i, np.uint8)))
        for copy in range(1, 3000):
            os.link(f"data/c{i}/0.bmp", f"data/c{i}/{copy}.bmp")
    narrow = "$(test $RANK = 1 && echo env YOKE_SPARE_CPUS= taskset -c ${YOKE_CPUS%%[,-]*})"
    flags = "--data data --val-fraction 0 --cache 0 --lr 1e-4 --epochs 4 --balance --out run"
    gpu.run(on_one_gpu(2, f"{narrow} trainer {flags}"))
    result = summary()
    assert result["ranks"][0]["batch"] > 1.3 * result["ranks"][1]["batch"] and digest(result)
    assert result["samples_seen"] == 24000 and result["replayed_steps"] > result["steps"] / 2


@pytest.mark.alone
def test_memory_stays_under_its_cap(gpu):
    # The cap is on tensors. A tiny run shows what the CUDA context and the libraries take besides,
    # and the slack is for the kernels that only a larger model loads.
    cap, slack = 2048, 512
    tiny = "--model resnet20 --data synthetic:3x8x8:10:512 --batch-per-gpu 2 --epochs 1"
    tiny += " --gpu-memory-limit 512M"
    context = peak_gpu_memory(gpu, on_one_gpu(1, f"trainer {tiny} --out tiny"))
    assert context > 0, "nvidia-smi does not see the run"
    most = context + cap + slack

    uncapped = "trainer --model resnet50 --data synthetic:3x224x224:10:512 --steps 2"
    capped = f"{uncapped} --gpu-memory-limit {cap}M"
    peak = peak_gpu_memory(gpu, on_one_gpu(1, f"{capped} --global-batch 128 --out capped"))
    assert context + cap / 4 < peak < most and summary("capped")["micro_batch"] < 128
    assert peak_gpu_memory(gpu, on_one_gpu(1, f"{uncapped} --global-batch 128 --out free")) > most

    peak = peak_gpu_memory(gpu, on_one_gpu(2, f"{capped} --batch-per-gpu auto --out auto", "ucx"))
    assert peak < 2 * most and summary("auto")["global_batch"] <= 128
    gpu.run(on_one_gpu(1, f"{capped} --batch-per-gpu 256 --out fixed"), 2).says("fits")


@pytest.mark.parametrize("name", ["KILL", "STOP"])
def test_a_lost_rank_ends_the_step_while_nccl_waits(gpu, name):
    running = gpu.start(on_one_gpu(2, "probe loop --cuda --timeout=10"))
    pid = running.pids(2)[1]
    time.sleep(2)
    os.kill(pid, getattr(signal, "SIG" + name))
    assert "probe: rank 1 on" in running.wait(None, seconds=25).err


def start_watched(gpu, options, arguments, ranks=3):
    command = on_one_gpu(ranks, f"{SCRIPT} {arguments}").replace("yrun", f"exec yrun {options}")
    running = gpu.start(command, WATCHED_ON="gpu")
    running.pids(ranks)
    return running


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("ddp sleep", "which it has not reached"),
        ("compiled sleep", "which it has not reached"),
        ("ddp gil", "which it has not reached"),
        ("ddp freeze", "is frozen"),
        ("ddp broadcast", "a different collective, broadcast"),
        ("ddp shape", "another shape, float [100000]"),
        ("ddp slow", "is a straggler"),
        ("compiled raise", "ValueError: a made-up fault"),
    ],
)
def test_the_watch_names_the_rank_at_fault_over_nccl(gpu, arguments, words):
    running = start_watched(gpu, "--yoke-stall=15", arguments)
    first = findings(running)[0]
    assert first.startswith("yoke: rank 2 on") and words in first


def test_the_watch_points_at_the_network_over_nccl(gpu):
    running = start_watched(gpu, "--yoke-stall=15", "ddp network")
    assert "suspect the network" in findings(running)[0]


@pytest.mark.parametrize("framework", ["ddp", "compiled"])
@pytest.mark.alone
def test_the_watch_raises_no_alarm_in_a_healthy_run_over_nccl(gpu, framework):
    done = start_watched(gpu, "--yoke-out=run", f"{framework} none 15").wait()
    assert not done.messages and summary()["steps"] > 700 and summary()["stragglers"] == []
