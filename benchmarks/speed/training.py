"""These suites compare the trainer with torchrun and DDP."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from .results import Comparison, in_turn
from .runs import (
    BUILD,
    Bench,
    Failed,
    Work,
    environment,
    megabytes,
    on_cores,
    output_of,
    trial,
    yrun,
)


def cpu_has_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


@cache
def auto_precision(model: str, data: str, core: int) -> str:
    trainer = [str(BUILD / "bin/trainer"), "--model", model, "--data", data, "--dry-run"]
    return str(json.loads(output_of([*on_cores([core]), *yrun(1), *trainer]))["precision"])


def cpu_work(bench: Bench, model: str) -> Work:
    """Returns a model's CPU workload, in the precision that the trainer would pick."""
    batch, steps, warm_up = {
        "mlp": (64, 1500, 200),
        "sepcnn": (128, 50, 5),
        "resnet20": (128, 20, 4),
    }[model]
    precision = auto_precision(model, bench.data, bench.cores[0])
    return Work(model, bench.data, batch, steps, warm_up, cores=bench.cores, precision=precision)


def throughput(work: Work, side: str) -> list[float]:
    with trial(work, side) as running:
        return [running.throughput()]


def compiles(work: Work) -> bool:
    """Returns whether torch.compile works here. The trial also fills its cache."""
    try:
        throughput(replace(work, warm_up=2, steps=3), "compiled")
    except Failed as error:
        print(f"bench: torch.compile is left out, as {error}", file=sys.stderr)
        return False
    return True


def compare_throughput(
    bench: Bench, work: Work, peers: Sequence[str], targets: Mapping[str, float]
) -> Comparison:
    sides = {side: partial(throughput, work, side) for side in ("yoke", *peers)}
    if bench.compile and compiles(work):
        sides["compiled"] = partial(throughput, work, "compiled")
    title = f"`{work.model}`, {work.ranks} x {work.batch}, {work.precision}"
    return Comparison(title, "images/s", in_turn(bench.rounds, sides)[0], targets)


def cpu(bench: Bench) -> Iterator[Comparison]:
    """throughput of two ranks on two cores, against the PyTorch baselines"""
    peers = ("stock", "tuned")
    yield compare_throughput(bench, cpu_work(bench, "sepcnn"), peers, {"stock": 1.5, "tuned": 1.4})
    yield compare_throughput(bench, cpu_work(bench, "mlp"), peers, {"tuned": 3})
    yield compare_throughput(
        bench, cpu_work(bench, "resnet20"), peers, {"stock": 1.6, "tuned": 1.3}
    )


def independent_runs(work: Work) -> list[float]:
    first, second = (replace(work, ranks=1, cores=[core]) for core in work.cores)
    with trial(first) as one, trial(second) as other:
        return [one.throughput() + other.throughput()]


def scaling(bench: Bench) -> Iterator[Comparison]:
    """throughput of two ranks, against two independent one-rank runs side by side"""
    for model in ("sepcnn", "resnet20"):
        work = cpu_work(bench, model)
        work = replace(work, steps=2 * work.steps)
        sides = {
            "two ranks": partial(throughput, work, "yoke"),
            "two runs": partial(independent_runs, work),
        }
        yield Comparison(
            f"`{model}`", "images/s", in_turn(bench.rounds, sides)[0], {"two runs": 0.92}
        )


@contextmanager
def slow_second_core(bench: Bench) -> Iterator[None]:
    """Two busy loops leave a rank a third of that core."""
    command = [*on_cores(bench.cores[1:]), "sh", "-c", "while :; do :; done"]
    hogs = [subprocess.Popen(command) for _ in range(2)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def separately(work: Work) -> list[float]:
    """Returns the sum of a run on each core. They take turns, as the fast one would end first."""
    alone = replace(work, ranks=1, steps=60, warm_up=5)
    return [sum(throughput(replace(alone, cores=[core]), "yoke")[0] for core in work.cores)]


def balance(bench: Bench) -> Iterator[Comparison]:
    """--balance with a straggler, which two busy loops leave a third of its core"""
    work = replace(cpu_work(bench, "sepcnn"), steps=70, warm_up=25)
    sides: dict[str, Callable[[], list[float]]] = {
        "`--balance`": partial(throughput, replace(work, flags=["--balance"]), "yoke"),
        "the sum of two runs": partial(separately, work),
        "equal shares": partial(throughput, replace(work, steps=25, warm_up=3), "yoke"),
    }
    with slow_second_core(bench):
        (samples,) = in_turn(bench.rounds, sides)
    yield Comparison(
        "`sepcnn` with a slow rank", "images/s", samples, {"the sum of two runs": 0.85}
    )


def launch(bench: Bench) -> Iterator[Comparison]:
    """the time from the command to the end of the first training step"""

    def seconds(side: str) -> list[float]:
        with trial(replace(cpu_work(bench, "sepcnn"), steps=2), side) as running:
            return [running.seconds_until(1, pause=0.01)]

    (samples,) = in_turn(bench.rounds, {side: partial(seconds, side) for side in ("yoke", "stock")})
    yield Comparison(
        "launch to the first step's end", "s", samples, {"stock": 3}, more_is_better=False
    )


def memory(bench: Bench) -> Iterator[Comparison]:
    """the peak PSS of a job of four ranks, with its launcher"""

    def peak(side: str) -> list[float]:
        with trial(
            replace(cpu_work(bench, "sepcnn"), ranks=4, steps=1000, warm_up=15), side
        ) as running:
            running.seconds_until(1)
            most = 0.0
            while not running.has_reached(15):
                most = max(most, sum(map(megabytes, running.processes())))
                time.sleep(0.1)
            return [most]

    (samples,) = in_turn(bench.rounds, {side: partial(peak, side) for side in ("yoke", "stock")})
    yield Comparison(
        "memory of four `sepcnn` ranks", "MiB", samples, {"stock": 2}, more_is_better=False
    )


def scores(work: Work, peers: Sequence[str]) -> Comparison:
    def percent(side: str) -> list[float]:
        with trial(work, side) as running:
            score = running.summary()["eval"]
        return [100 * score["correct"] / score["total"]]

    (samples,) = in_turn(1, {side: partial(percent, side) for side in ("yoke", *peers)})
    return Comparison(
        f"`{work.model}` after epoch {work.epochs}",
        "% correct",
        samples,
        dict.fromkeys(peers, 0.985),
    )


def whole_run(work: Work, epochs: int) -> Work:
    with Path(work.data, "train-labels-idx1-ubyte.gz").open("rb") as labels:
        labels.seek(-4, 2)  # where gzip keeps the length
        samples = int.from_bytes(labels.read(), "little") - 8
    return replace(work, epochs=epochs, steps=epochs * samples // (work.batch * work.ranks))


def accuracy(bench: Bench) -> Iterator[Comparison]:
    """each side's accuracy after one epoch on two CPU ranks"""
    for model in ("mlp", "sepcnn", "resnet20"):
        yield scores(whole_run(cpu_work(bench, model), 1), ("library", "stock", "tuned"))


def gpu_work(bench: Bench, model: str) -> Work:
    if not Path("/dev/nvidiactl").exists():
        raise Failed("there is no GPU")
    work = Work(model, "synthetic:3x224x224:1000:100000", 128, 150, 10, 1, (), "bf16", on_gpu=True)
    if model == "darts":
        # The baselines have neither cutout nor clipping.
        flags = ("--augment=crop,flip", "--clip=0")
        return replace(work, data="synthetic:3x32x32:10:100000", steps=80, flags=flags)
    if model not in ("sepcnn", "resnet20"):
        return replace(work, steps=300) if model == "resnet18" else work
    # The warm-up covers an epoch, because the short last batch also needs its kernels chosen once.
    work = replace(work, data=bench.data)
    warm_up = whole_run(work, 1).steps + 2
    return replace(work, warm_up=warm_up, steps=warm_up + {"sepcnn": 4000, "resnet20": 2000}[model])


def busy_percent(work: Work) -> list[float]:
    """Returns the GPU utilization that the driver reports, sampled five times a second."""
    index = environment(on_gpu=True)["CUDA_VISIBLE_DEVICES"]
    query = [
        "nvidia-smi",
        f"--id={index}",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        "-lms=200",
    ]
    with trial(replace(work, steps=10 * work.steps)) as running:
        running.seconds_until(3 * work.warm_up)
        with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as sampler:
            running.seconds_until(3 * work.warm_up + 2 * work.steps)
            sampler.terminate()
            readings = [float(line) for line in sampler.communicate()[0].split()]
    return [sum(readings) / len(readings)]


def gpu(bench: Bench) -> Iterator[Comparison]:
    """throughput on one GPU, against the PyTorch baselines"""
    yield compare_throughput(
        bench, gpu_work(bench, "sepcnn"), ("stock", "tuned", "graphs"), {"stock": 4}
    )
    yield compare_throughput(
        bench, gpu_work(bench, "resnet20"), ("stock", "tuned", "graphs"), {"tuned": 2}
    )
    yield compare_throughput(
        bench, gpu_work(bench, "resnet50"), ("stock", "tuned", "graphs"), {"tuned": 1}
    )
    yield Comparison(
        "`resnet50`: the GPU is busy",
        "% of the time",
        {"yoke": busy_percent(gpu_work(bench, "resnet50"))},
    )


def telemetry(bench: Bench) -> Iterator[Comparison]:
    """the overhead of timing a training step, on two CPU ranks and on a GPU"""
    program = str(BUILD / "benchmarks/telemetry_time")
    has_gpu = Path("/dev/nvidiactl").exists()
    for on_gpu in (False, True) if has_gpu else (False,):
        command = [*yrun(1), program] if on_gpu else [*on_cores(bench.cores), *yrun(2), program]
        samples = json.loads(output_of(command, environment(on_gpu)))
        yield Comparison(
            f"a synthetic training step on {'a GPU' if on_gpu else 'CPUs'}",
            "µs",
            samples,
            {"untimed": 0.99},
            False,
        )


def gpu_accuracy(bench: Bench) -> Iterator[Comparison]:
    """each side's accuracy after three epochs on a GPU"""
    for model in ("sepcnn", "resnet20"):
        yield scores(
            whole_run(gpu_work(bench, model), 3), ("library", "stock", "tuned", "compiled-graphs")
        )


def hardware() -> dict[str, str]:
    model = next(
        line
        for line in Path("/proc/cpuinfo").read_text().splitlines()
        if "model name" in line or not line
    )
    found = {
        "cpu": model.partition(": ")[2] + (", with bf16" if cpu_has_bf16() else ", without bf16")
    }
    if Path("/dev/nvidiactl").exists():
        names = output_of(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"])
        found["gpu"] = names.split("\n")[0]
    return found
