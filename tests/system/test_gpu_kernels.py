"""These tests check the fused kernels on a GPU. test_kernels.py has those that a CPU can run."""

import re
import time
from pathlib import Path

import pytest
import tensors
from gpu_runs import NEEDS_GPU, on_one_gpu, peak_gpu_memory
from harness import digest, metrics, summary

pytestmark = NEEDS_GPU

LEVERS = {"images", "first-layer", "weight-cast", "second-stream"}
MODELS = {
    "mlp": (28, {"images", "bias", "weight-cast"}),
    "sepcnn": (28, LEVERS | {"bias", "max-pool", "depthwise"}),
    "resnet20": (28, LEVERS | {"batch-norm"}),
    "resnet50": (96, LEVERS | {"batch-norm", "max-pool"}),
    "mobilenetv2": (96, LEVERS | {"batch-norm", "depthwise"}),
    "googlenet": (96, LEVERS | {"batch-norm", "bias", "max-pool"}),
    "darts": (32, LEVERS | {"batch-norm", "max-pool", "depthwise"}),
}


def fused(done):
    return set(re.search(r"^fused  .*kernels: (.*)", done.out, re.MULTILINE)[1].split(", "))


def losses(out):
    return [line["loss"] for line in metrics(out)]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", MODELS)
def test_fused_steps_are_as_near_to_fp32_as_the_librarys(gpu, model, precision):
    # The weights stay fixed, so the momentum is a sum of gradients. Most steps are replayed, and
    # the last ones count most. fp16 skips the first few, until its loss scale has fallen.
    side, kernels = MODELS[model]
    flags = f"--model {model} --data synthetic:3x{side}x{side}:10:1024 --batch-per-gpu 32"
    command = f"trainer {flags} --lr 1e-30 --steps 30 --momentum 0.5 --clip 0 --weight-decay 0"
    for out, more in (
        ("exact", "--precision fp32 --kernels library"),
        ("library", f"--precision {precision} --kernels library"),
        ("run", f"--precision {precision} --kernels fused"),
    ):
        done = gpu.run(on_one_gpu(1, f"{command} {more} --out {out}"))
    assert fused(done) == kernels and summary()["replayed_steps"] == 27
    exact = tensors.momentum("exact")
    ours, theirs = (tensors.distance(exact, tensors.momentum(out)) for out in ("run", "library"))
    assert ours < 1.5 * theirs + 0.005
    assert losses("run") == pytest.approx(losses("library"), rel=0.05)
    assert summary()["eval"]["loss"] == pytest.approx(summary("library")["eval"]["loss"], rel=0.05)


@pytest.mark.parametrize("more", ["", "--micro-batch 6"])
def test_two_fused_ranks_replay_the_librarys_eager_steps(gpu, more):
    tensors.write_idx("data", 200, 50)
    start = tensors.initial_weights(gpu, "--data data")
    command = f"trainer --data data --precision fp32 --global-batch 32 --epochs 2 {more}"
    for out, flags in (
        ("library", "--lr 0.005 --kernels library --cuda-graph off"),
        ("run", "--lr 0.005 --kernels fused --cuda-graph on"),
        ("wrong", "--lr 0.0055 --kernels fused --cuda-graph on"),
    ):
        gpu.run(on_one_gpu(2, f"{command} {flags} --out {out}"))
    assert summary()["replayed_steps"] == 9 and digest(summary())
    tensors.assert_same_training("library", "run", start=start, within=0.01, control="wrong")


def test_mixing_class_weights_and_the_average_are_replayed_too(gpu):
    tensors.write_idx("data", 200, 50)
    start = tensors.initial_weights(gpu, "--data data")
    command = "trainer --data data --precision fp32 --global-batch 32 --epochs 2 --lr 0.005"
    command += " --augment jitter,mixup,cutmix --class-weights balanced --freeze stem"
    for out, flags in (
        ("eager", "--ema 0.8 --cuda-graph off"),
        ("run", "--ema 0.8 --cuda-graph on"),
        ("wrong", "--cuda-graph on"),
    ):
        gpu.run(on_one_gpu(1, f"{command} {flags} --out {out}"))
    assert summary()["replayed_steps"] == 9
    tensors.assert_same_training("eager", "run", start=start, within=0.01, control="wrong")


def test_the_same_command_chooses_alike_from_one_compiled_file(gpu):
    command = on_one_gpu(2, "trainer --model resnet20 --steps 5 --out $OUT_FOLDER")
    first, second = (
        gpu.run(command, OUT_FOLDER=out, YOKE_CACHE="cache") for out in ("first", "second")
    )
    assert fused(first) == fused(second) and "wrong" not in first.err + second.err
    entries = [entry.read_bytes() for entry in Path("cache/kernels").iterdir()]
    assert sum(entry.startswith(b"NVRTC") for entry in entries) == 1


RESNET50 = "trainer --model resnet50 --data synthetic:3x224x224:10:1024 --steps 6"


@pytest.mark.alone
def test_fused_steps_take_little_more_memory(gpu):
    library, fused_peak = (
        peak_gpu_memory(gpu, on_one_gpu(1, f"{RESNET50} --kernels {kind} --out {kind}"))
        for kind in ("library", "fused")
    )
    assert 0 < fused_peak < 1.1 * library


@pytest.mark.alone
def test_the_check_adds_under_two_seconds_with_a_warm_cache(gpu):
    def seconds(kind, out):
        began = time.monotonic()
        gpu.run(on_one_gpu(1, f"{RESNET50} --kernels {kind} --out {out}"), YOKE_CACHE="cache")
        return time.monotonic() - began

    seconds("auto", "cold")
    assert seconds("auto", "warm") < seconds("library", "library") + 2
