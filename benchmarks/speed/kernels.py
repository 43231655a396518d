"""These suites compare the fused kernels with the library's layers, and with torch.compile."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from .parts import write_photos
from .results import Comparison, in_turn
from .runs import Bench, Work, trial
from .training import cpu_work, gpu_work, throughput

# Each model has its least ratios against the best peer, and against --kernels library.
TARGETS = {
    "resnet50": (1.15, 1.5),
    "sepcnn": (1.3, 1.8),
    "resnet20": (1.3, 1.8),
    "resnet18": (1.15, 1.5),
    "mobilenetv2": (1.15, 1.5),
    "googlenet": (1.0, 1.3),
    "darts": (1.0, 1.3),
}
COLD = "From the command to the end of the 100th step, `resnet50`, caches cold"
PHOTOS = "10,000 JPEGs against synthetic data, `resnet18`, from the second epoch on"
COLD_TARGET, PHOTOS_TARGET = 5.0, 0.9
CACHES = ("YOKE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


def best_peer(work: Work) -> str:
    return "compiled-graphs" if work.on_gpu else "compiled"


def against_both(bench: Bench, work: Work) -> Comparison:
    targets = dict(zip((best_peer(work), "library"), TARGETS[work.model], strict=True))
    sides = {side: partial(throughput, work, side) for side in ("yoke", *targets)}
    return Comparison(f"`{work.model}`", "images/s", in_turn(bench.rounds, sides)[0], targets)


def from_cold(bench: Bench, work: Work) -> Comparison:
    def seconds(side: str) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            empty = {name: f"{folder}/{name}" for name in CACHES}
            with trial(replace(work, steps=100, warm_up=1), side, (), **empty) as running:
                return [running.seconds_until(100, pause=0.05)]

    sides = {side: partial(seconds, side) for side in ("yoke", best_peer(work))}
    (samples,) = in_turn(bench.rounds, sides)
    return Comparison(COLD, "s", samples, {best_peer(work): COLD_TARGET}, more_is_better=False)


def from_photos(bench: Bench, work: Work, count: int = 10_000) -> Comparison:
    epoch = -(-count // work.batch)
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder), count)
        files = replace(
            work, data=folder, warm_up=epoch + 1, steps=4 * epoch, flags=["--val-fraction=0"]
        )
        sides = {
            "JPEGs": partial(throughput, files, "yoke"),
            "synthetic": partial(throughput, work, "yoke"),
        }
        (samples,) = in_turn(bench.rounds, sides)
    return Comparison(PHOTOS, "images/s", samples, {"synthetic": PHOTOS_TARGET})


def gpu_rows(bench: Bench, work_for: Callable[[str], Work]) -> dict[str, Callable[[], Comparison]]:
    """Returns a way to measure each row of the manual's table, with the most valuable first."""
    rows = [(f"`{name}`", partial(against_both, bench, work_for(name))) for name in TARGETS]
    rows[5:5] = [
        (COLD, partial(from_cold, bench, work_for("resnet50"))),
        (PHOTOS, partial(from_photos, bench, work_for("resnet18"))),
    ]
    return dict(rows)


def gpu_kernels(bench: Bench) -> Iterator[Comparison]:
    """the fused kernels on one GPU, against torch.compile in a CUDA graph and the library"""
    for measure in gpu_rows(bench, partial(gpu_work, bench)).values():
        yield measure()


def kernels(bench: Bench) -> Iterator[Comparison]:
    """the fused kernels on two CPU ranks against the library, and what their check costs"""

    def start_up(work: Work, side: str, cold: bool = False) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            cache = {"YOKE_CACHE": folder} if cold else {}
            with trial(replace(work, steps=1), side, (), **cache) as running:
                return [running.seconds_until(1, pause=0.01)]

    for model in ("sepcnn", "mlp", "resnet20"):
        work = cpu_work(bench, model)
        sides = {side: partial(throughput, work, side) for side in ("yoke", "library")}
        yield Comparison(f"`{model}`", "images/s", in_turn(bench.rounds, sides)[0])
    large = Work("resnet50", "synthetic:3x224x224:10:64", 4, 1, cores=bench.cores)
    for work in (cpu_work(bench, "resnet20"), large):
        start_up(work, "yoke")  # This fills the cache.
        starts: dict[str, Callable[[], list[float]]] = {
            "library": partial(start_up, work, "library"),
            "warm cache": partial(start_up, work, "yoke"),
            "cold cache": partial(start_up, work, "yoke", cold=True),
        }
        title = f"`{work.model}`, {work.ranks} x {work.batch}, to the first step's end"
        yield Comparison(title, "s", in_turn(bench.rounds, starts)[0], more_is_better=False)
