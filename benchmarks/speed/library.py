"""These suites measure DataParallel, in Python against DDP, and in C++ against one process."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from .results import Comparison, in_turn
from .runs import BUILD, ROOT, Bench, Failed, Work, environment, on_cores, output_of, yrun
from .training import compiles, cpu_work, gpu_work, throughput

EPOCHS = 3


def compare_loops(bench: Bench, work: Work, target: float) -> Iterator[Comparison]:
    """Compares each way to run a Python loop on yoke with the same way under DDP."""
    pairs = {"python": "tuned"}
    if work.on_gpu:
        pairs["python-graphs"] = "graphs"
    if bench.compile and compiles(work):
        pairs["python-compiled"] = "compiled"
    title = f"`{work.model}`, {work.ranks} x {work.batch}, {work.precision}"
    for ours, theirs in pairs.items():
        sides = {side: partial(throughput, work, side) for side in (ours, theirs)}
        targets = {theirs: target} if theirs == "tuned" else {}
        yield Comparison(title, "images/s", in_turn(bench.rounds, sides)[0], targets)


def python(bench: Bench) -> Iterator[Comparison]:
    """throughput of a Python loop on two CPU ranks, on yoke and on DDP"""
    yield from compare_loops(bench, cpu_work(bench, "mlp"), 1.3)
    for model in ("sepcnn", "resnet20"):
        work = cpu_work(bench, model)
        yield from compare_loops(bench, replace(work, steps=2 * work.steps), 1)


def gpu_python(bench: Bench) -> Iterator[Comparison]:
    """the same on one GPU"""
    for model in ("sepcnn", "resnet50"):
        yield from compare_loops(bench, gpu_work(bench, model), 1)


def seconds_an_epoch(command: Sequence[str], on_gpu: bool) -> list[float]:
    """Leaves out the first epoch, and includes the checkpoints."""
    with tempfile.TemporaryDirectory() as folder:
        running = subprocess.Popen(
            [*command, str(ROOT / "LICENSE"), str(EPOCHS)],
            cwd=folder,
            env=environment(on_gpu),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        times = [time.monotonic() for line in running.stdout or [] if line.startswith(b"epoch ")]
        if running.wait() != 0:
            raise Failed(f"{' '.join(command)} failed")
    return [(times[EPOCHS - 1] - times[0]) / (EPOCHS - 1)]


def example_programs() -> tuple[str, str]:
    """Returns the C++ example without yoke and with it. A bundle has them built already."""
    if (BUILD / "CMakeCache.txt").exists():
        output_of(["cmake", "--build", str(BUILD), "--target", "one_gpu", "many_gpus"])
    return str(BUILD / "tests/one_gpu"), str(BUILD / "tests/many_gpus")


def compare_epochs(bench: Bench, commands: dict[str, list[str]], on_gpu: bool) -> Comparison:
    sides = {side: partial(seconds_an_epoch, each, on_gpu) for side, each in commands.items()}
    (samples,) = in_turn(bench.rounds, sides)
    return Comparison("an epoch of the example's transformer", "s", samples, more_is_better=False)


def library(bench: Bench) -> Iterator[Comparison]:
    """the C++ example with and without DataParallel, on one core and on two"""
    plain, parallel = example_programs()
    one, two = on_cores(bench.cores[:1]), on_cores(bench.cores)
    commands = {
        "two ranks": [*two, *yrun(2), parallel],
        "one rank": [*one, *yrun(1), parallel],
        "without yoke, on one core": [*one, plain],
        "without yoke, on two cores": [*two, plain],
    }
    yield compare_epochs(bench, commands, on_gpu=False)


def gpu_library(bench: Bench) -> Iterator[Comparison]:
    """the same on one GPU"""
    gpu_work(bench, "sepcnn")  # This fails if there is no GPU.
    plain, parallel = example_programs()
    commands = {"one rank": [*yrun(1), parallel], "without yoke": [plain]}
    yield compare_epochs(bench, commands, on_gpu=True)
