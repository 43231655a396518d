"""These suites measure the ways to share training other than the plain all-reduce."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from .growth import HOSTS, IN_A_NETWORK
from .results import Comparison, in_turn
from .runs import Bench, Work, trial
from .training import cpu_work, separately, slow_second_core, throughput


def asynchronous(bench: Bench) -> Iterator[Comparison]:
    """--strategy async with a straggler, and GoogLeNet on 32 ranks"""
    work = replace(cpu_work(bench, "sepcnn"), steps=144, warm_up=48)
    sides: dict[str, Callable[[], list[float]]] = {
        "`--strategy async`": partial(
            throughput, replace(work, flags=["--strategy=async"]), "yoke"
        ),
        "the sum of two runs": partial(separately, work),
        "the all-reduce": partial(throughput, replace(work, steps=25, warm_up=3), "yoke"),
    }
    with slow_second_core(bench):
        (samples,) = in_turn(bench.rounds, sides)
    targets = {"the sum of two runs": 0.85}
    yield Comparison("`sepcnn` with a slow rank", "images/s", samples, targets)

    flags = ["--strategy=async", "--kernels=library"]
    many = Work("googlenet", "synthetic:3x64x64:10:512", 2, 4, ranks=32, cores=bench.cores)
    with trial(replace(many, flags=flags)) as running:
        staleness = running.summary()["staleness"]
    yield Comparison("`googlenet` on 32 ranks", "mean staleness", {"yoke": [staleness["mean"]]})


def local(bench: Bench) -> Iterator[Comparison]:
    """--strategy local on two test hosts with a link of 250 Mbit/s"""
    work = Work("resnet18", "synthetic:3x64x64:10:8192", 32, 64, 32, cores=bench.cores)

    def on_the_link(linked: Work) -> list[float]:
        linked = replace(linked, wrapper=HOSTS)
        with trial(linked, "yoke", IN_A_NETWORK, LINK_RATE="250mbit") as running:
            return [running.throughput()]

    short = replace(work, steps=14, warm_up=2)
    sides: dict[str, Callable[[], list[float]]] = {
        "`--strategy local --sync-every 32`": partial(
            on_the_link, replace(work, flags=["--strategy=local", "--sync-every=32"])
        ),
        "the all-reduce with no link": partial(throughput, short, "yoke"),
        "the all-reduce": partial(on_the_link, replace(short, steps=6)),
    }
    (samples,) = in_turn(bench.rounds, sides)
    targets = {"the all-reduce with no link": 0.85}
    yield Comparison("`resnet18`, 2 x 32, at 250 Mbit/s", "images/s", samples, targets)


def pipeline(bench: Bench) -> Iterator[Comparison]:
    """two stages of a pipeline against one rank, with the same global batch"""
    work = replace(cpu_work(bench, "resnet20"), precision="fp32", steps=12, warm_up=2)
    alone = replace(work, ranks=1, cores=bench.cores[:1], batch=2 * work.batch)
    sides: dict[str, Callable[[], list[float]]] = {
        "`--pipeline 2`": partial(throughput, replace(work, flags=["--pipeline=2"]), "yoke"),
        "one rank": partial(throughput, alone, "yoke"),
        "two replicas": partial(throughput, work, "yoke"),
    }
    (samples,) = in_turn(bench.rounds, sides)
    yield Comparison("`resnet20`, 256 a step", "images/s", samples, {"one rank": 1.5})
