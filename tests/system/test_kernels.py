"""These tests check the fused kernels in whole runs, and how the trainer chooses among them."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import tensors
import torch
import torchvision
from exporting import export, write_pictures
from harness import BUILD, digest, exhaustive, metrics, summary
from odd_model import Residual

SMALL = "--data synthetic:1x16x16:4:256 --batch-per-gpu 16 --precision fp32"


@pytest.fixture(scope="session")
def odd_installation(tmp_path_factory):
    """Returns the trainer of a copy of the build, with tests/programs/odd_backend.cpp."""
    top = tmp_path_factory.mktemp("odd")
    for folder in ("bin", "lib", "libexec"):
        shutil.copytree(BUILD / folder, top / folder, symlinks=True)
    shutil.copy(BUILD / "tests/libodd_trainer.so", top / "lib/yoke/trainer.so")
    return top / "bin"


@pytest.fixture
def odd(shell, odd_installation):
    """Trains with odd kernels, and a cache of the test's own."""

    def train(way, flags, ranks=1, out="run", status=0):
        path = f"{odd_installation}:{shell.environment['PATH']}"
        return shell.train(
            flags, ranks, out, status, ODD_KERNELS=way, PATH=path, YOKE_CACHE="cache"
        )

    return train


def fused(done):
    """Returns the kernels that a run says it takes."""
    (line,) = re.findall(r"^fused  .*", done.out, re.MULTILINE)
    return set(line.partition("kernels: ")[2].split(", ")) - {""}


def assert_same_step(reference, run, within):
    """Compares two runs of one step, after which the momentum is the gradient."""
    expected, actual = tensors.momentum(reference), tensors.momentum(run)
    assert tensors.distance(expected, actual) < within
    too_large = {name: 1.3 * gradient for name, gradient in actual.items()}
    assert tensors.distance(expected, too_large) > within
    assert metrics(run)[0]["loss"] == pytest.approx(metrics(reference)[0]["loss"], rel=within / 4)
    scores = [summary(out)["eval"] for out in (reference, run)]
    assert scores[1]["loss"] == pytest.approx(scores[0]["loss"], rel=within / 4)
    if any("running_" in name for name in tensors.weights(run)):
        statistics = [tensors.changes(out)["statistics"] for out in (reference, run)]
        assert tensors.distance(*statistics) < within / 4


def one_step(model, side, samples=4):
    data = f"--data synthetic:3x{side}x{side}:3:{samples} --augment crop,flip,cutout"
    return f"--model {model} {data} --steps 1 --lr 1e-30 --clip 0 --weight-decay 0"


# Rounding flips a few ReLUs, and a deep model with a tiny batch makes much of that. Either side's
# gradient of a new mobilenetv2 is some per cent from that of double precision.
@pytest.mark.parametrize(
    ("model", "side", "layers", "kernels", "within"),
    [
        ("mlp", 8, (2, 3), "bias", 1e-5),
        ("sepcnn", 13, (15, 8), "bias max-pool depthwise", 1e-5),
        ("resnet20", 13, (63, 7), "batch-norm winograd", 1e-2),
        ("resnet18", 64, (53, 15), "batch-norm max-pool winograd", 1e-2),
        ("mobilenetv2", 64, (114, 38), "batch-norm depthwise", 0.1),
        exhaustive("resnet50", 64, None, "batch-norm max-pool winograd", 1e-2),
        exhaustive("googlenet", 64, None, "batch-norm bias max-pool winograd", 0.05),
        exhaustive("darts", 16, None, "batch-norm max-pool depthwise", 0.1),
    ],
)
def test_a_fused_step_is_the_librarys_step(shell, model, side, layers, kernels, within):
    flags = f"{one_step(model, side)} --precision fp32"
    library = shell.train(f"{flags} --kernels library", out="library")
    done = shell.train(f"{flags} --kernels fused")
    assert fused(done) == {"images", *kernels.split()} and not fused(library)
    counts = done.summary["kernels"]
    assert layers in (None, (counts["fused"], counts["library"]))
    assert library.summary["kernels"] == {"fused": 0, "library": sum(counts.values())}
    assert_same_step("library", "run", within)


@pytest.mark.parametrize(
    ("model", "precision", "within"),
    [("sepcnn", "fp32", 1e-5), ("sepcnn", "bf16", 0.1), ("residual.pt2", "fp32", 1e-4)]
    + [("residual.pt2", "fp16", 0.03), exhaustive("mobilenetv2", "fp32", 0.1)],
)
def test_the_cuda_source_and_the_levers_of_a_gpu_train_a_model(
    shell, odd, model, precision, within
):
    side = 64 if model == "mobilenetv2" else 9
    if model == "residual.pt2":
        torch.manual_seed(0)
        export(Residual(), model, size=(side, side))
    # fp16 starts with a loss scale that is too large for the gradients of a few samples.
    flags = f"{one_step(model, side, 64 if precision == 'fp16' else 4)} --optimizer sgd"
    shell.train(f"{flags} --precision {precision} --kernels library", out="library")
    done = odd("cuda", f"{flags} --precision {precision} --kernels fused")
    assert {"images", "depthwise", "first-layer", "second-stream"} <= fused(done)
    assert ("weight-cast" in fused(done)) == (precision != "fp32")
    assert_same_step("library", "run", within)


def test_gradients_that_are_cast_in_groups_reach_every_rank_and_accumulate(shell, odd):
    flags = f"{one_step('sepcnn', 8, 8)} --precision bf16"
    shell.train(f"{flags} --kernels library", out="library")
    done = odd("cuda", f"{flags} --kernels fused --micro-batch 2", ranks=2)
    assert "weight-cast" in fused(done) and digest(done.summary)
    assert_same_step("library", "run", 0.1)


def test_an_exported_model_gets_the_kernels_of_a_built_in_one(shell):
    write_pictures(size=(64, 64))
    export(torchvision.models.resnet18(num_classes=3), size=(64, 64))
    flags = "--data data --val-fraction 0 --steps 1 --precision fp32 --kernels fused"
    built_in = shell.train(f"{flags} --model resnet18 --image-size 64", out="built-in")
    exported = shell.train(f"{flags} --model model.pt2")
    assert fused(exported) == fused(built_in) > {"batch-norm", "max-pool"}
    assert exported.summary["kernels"]["fused"] == built_in.summary["kernels"]["fused"]


def test_a_kernel_that_is_wrong_on_one_rank_is_taken_by_none(shell, odd):
    done = odd("wrong", f"{SMALL} --steps 3", ranks=3)
    (warning,) = [line for line in done.err.splitlines() if "kernel" in line]
    for words in ("warning", "max-pool is wrong on rank 2", "gradient", "Please report"):
        assert words in warning
    assert "max-pool" not in fused(done) and digest(done.summary)
    shell.train(f"{SMALL} --steps 3 --kernels library", 3, "library")
    start = tensors.initial_weights(shell, SMALL.replace("--batch-per-gpu 16", ""))
    tensors.assert_same_training("library", "run", start=start, within=1e-3)

    done = odd("wrong", f"{SMALL} --kernels fused", ranks=2, out="fused", status=1)
    done.says("max-pool is wrong on rank 1", "--kernels auto")


def test_a_kernel_that_cannot_be_launched_is_left(odd):
    done = odd("refused", f"{SMALL} --steps 1", ranks=2)
    assert re.search("warning: the fused kernel max-pool .* rank 1.* a made-up fault", done.err)
    assert "max-pool" not in fused(done) and done.summary["kernels"]["fused"] > 0


def test_kernels_that_cannot_be_loaded_leave_the_library(odd):
    done = odd("missing", f"{SMALL} --steps 1", ranks=2)
    assert done.err.count("cannot be loaded: a made-up fault") == 1
    assert done.summary["kernels"]["fused"] == 0
    odd("missing", f"{SMALL} --kernels fused", 2, "fused", status=1).says("a made-up fault")


def test_a_slow_kernel_is_left_and_the_choice_stays_with_the_machine_and_the_run(odd):
    def weights(out):
        return Path(out, "model.safetensors").read_bytes()

    # With so many values, the kernel's SELU is about twice as fast as the library's.
    large = "--data synthetic:1x28x28:4:512 --batch-per-gpu 32 --precision fp32"
    flags = f"{large} --steps 4"
    first = fused(odd("slow", flags, 2, "first"))
    assert "bias" not in first
    assert "bias" in fused(odd("slow", f"{large} --steps 1 --kernels fused", out="forced"))
    # The kernel is fast from here on, but the cache remembers.
    assert fused(odd("", f"{large} --steps 2", 2)) == first
    shutil.rmtree("cache")
    assert fused(odd("", flags, 2)) == first and weights("run") == weights("first")
    assert not Path("cache").exists()
    assert "bias" in fused(odd("", flags, 2, "anew"))

    done = odd("", f"{large} --steps 5 --kernels library", 2)
    assert "now --kernels library (was auto)" in done.out and not fused(done)
    assert not fused(odd("", f"{large} --steps 6", 2))


def test_a_run_goes_on_without_a_cache_and_says_so(shell):
    Path("file").touch()
    done = shell.train(f"{SMALL} --steps 1", 2, YOKE_CACHE="file")
    assert done.err.count("there is no cache of kernels") == 1 and "YOKE_CACHE" in done.err
    assert done.summary["kernels"]["fused"] > 0


def test_auto_precision_is_the_one_that_is_faster_on_this_cpu(odd):
    def speed(precision):
        result = odd("", f"{flags} --precision {precision}", out=precision).summary
        return result["precision"], result["samples_seen"] / result["time"]["compute"]

    flags = "--model mlp --data synthetic:1x28x28:10:6400 --epochs 1"
    chosen = speed("auto")[0]
    speeds = dict(map(speed, ("fp32", "bf16")))
    # Other tests run beside this one, so only a clear loss counts.
    assert speeds[chosen] > max(speeds.values()) / 2.5
    assert any(
        b"bf16 against fp32" in entry.read_bytes() for entry in Path("cache/kernels").iterdir()
    )


@pytest.mark.parametrize(
    ("precision", "capability"),
    [("bf16", 90), ("fp16", 75), exhaustive("fp32", 80), exhaustive("bf16", 120)],
)
def test_nvrtc_compiles_the_kernels_once_and_none_spills(shell, precision, capability):
    def compile_to(file):
        began = time.monotonic()
        shell.run(f"compile_kernels {precision} {capability} >{file}", YOKE_CACHE="cache")
        return time.monotonic() - began

    cold, warm = compile_to("cold.cubin"), compile_to("warm.cubin")
    assert Path("cold.cubin").read_bytes() == Path("warm.cubin").read_bytes() and warm < cold / 3
    cuobjdump = Path(torch.__file__).parents[1] / "triton/backends/nvidia/bin/cuobjdump"
    usage = subprocess.check_output([cuobjdump, "--dump-resource-usage", "cold.cubin"], text=True)
    stacks = re.findall(r"Function yoke_\w+:\s+REG:\d+ STACK:(\d+)", usage)
    assert stacks == ["0"] * (9 if precision == "fp32" else 15), usage


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx_and_an_older_one_a_message(shell):
    ptx = shell.run("compile_kernels fp32 990", YOKE_CACHE="cache").out
    assert ".entry yoke_Statistics4" in ptx
    assert "too old" in shell.run("compile_kernels fp32 30", 1, YOKE_CACHE="cache").err
