"""These suites measure what it costs to watch a program that is not built on yoke."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from .parts import cluster
from .processes import processes_of
from .results import Comparison, in_turn
from .runs import BUILD, PEERS, Bench, Failed, megabytes, output_of

YRUN = str(BUILD / "bin/yrun")
STEADY = [sys.executable, str(PEERS / "steady.py")]
STALL = 5


@contextmanager
def job_step(arguments: Sequence[str], job: Mapping[str, str]) -> Iterator[IO[str]]:
    """Yields the output of a job step, and ends the job step afterwards."""
    with subprocess.Popen(
        [YRUN, *arguments],
        env={**job, "GLOO_SOCKET_IFNAME": "lo"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as running:
        try:
            assert running.stdout is not None
            yield running.stdout
        finally:
            running.terminate()
            running.communicate()


def next_number(output: IO[str]) -> float:
    for line in output:
        with suppress(ValueError):
            return float(line)
    raise Failed("the watched script has ended early")


def cpu_seconds(thread: Path) -> float:
    return int((thread / "schedstat").read_text().split()[0]) / 1e9


def hook_threads(job: Mapping[str, str]) -> list[Path]:
    """The hook's thread is the first that a rank starts, as it does so before torch is imported."""
    ranks = processes_of(job, "python")
    return [sorted(rank.glob("task/*"), key=lambda task: int(task.name))[1] for rank in ranks]


def watch(bench: Bench) -> Iterator[Comparison]:
    """the time to name a hang, and the watch's cost, for two DDP ranks of a private Slurm"""

    def start_up(job: Mapping[str, str], mode: str) -> list[float]:
        began = time.perf_counter()
        output_of([YRUN, f"--yoke-watch={mode}", sys.executable, "-c", "pass"], job)
        return [1000 * (time.perf_counter() - began)]

    def training(job: Mapping[str, str], mode: str) -> list[float]:
        with job_step([f"--yoke-watch={mode}", *STEADY, "run"], job) as output:
            next_number(output)
            helpers = processes_of(job, "yoke-")
            threads = helpers + (hook_threads(job) if mode == "on" else [])
            began, used = time.perf_counter(), sum(map(cpu_seconds, threads))
            step = next_number(output)
            share = (sum(map(cpu_seconds, threads)) - used) / (time.perf_counter() - began)
            ranks = processes_of(job, "python")
            own = sum(megabytes(rank, ("Private_Dirty:",)) for rank in ranks)
            return [1000 * step, 100 * share / len(ranks), sum(map(megabytes, helpers)), own]

    def delay(job: Mapping[str, str]) -> list[float]:
        with job_step([f"--yoke-stall={STALL}", *STEADY, "hang"], job) as output:
            hung_at = next_number(output)
            if not any("yoke: rank 0 on" in line for line in output):
                raise Failed("the hang was not named")
            return [time.monotonic() - hung_at - STALL]

    with cluster() as job:
        sides = {f"watch {mode}": partial(training, job, mode) for mode in ("on", "off")}
        titles = (
            ("a training step", "ms"),
            ("the watch's CPU time", "% of a core for each rank"),
            ("the watch's own processes", "MiB"),
            ("the ranks' private memory", "MiB"),
        )
        for (title, unit), samples in zip(titles, in_turn(bench.rounds, sides), strict=True):
            yield Comparison(title, unit, samples, more_is_better=False)
        sides = {f"watch {mode}": partial(start_up, job, mode) for mode in ("on", "off")}
        (samples,) = in_turn(10 * bench.rounds, sides)
        yield Comparison("a job step of an empty script", "ms", samples, more_is_better=False)
        (samples,) = in_turn(bench.rounds, {"watch on": partial(delay, job)})
        yield Comparison("a hang is named after the stall time", "s", samples, more_is_better=False)


def watch_growth(bench: Bench) -> Iterator[Comparison]:
    """the cost of the nodes' watchers as nodes of two idle ranks are added"""

    def cost(job: Mapping[str, str], nodes: int) -> list[float]:
        rank = ["sh", "-c", "echo $RANK; exec sleep 1000"]
        with job_step([f"--nodes={nodes}", *rank], job) as output:
            for _ in range(2 * nodes):
                next_number(output)
            time.sleep(3)
            watchers = processes_of(job, "yoke-watcher")
            if len(watchers) != nodes:
                raise Failed(f"{len(watchers)} of {nodes} nodes are watched")
            before = [cpu_seconds(each) for each in watchers]
            time.sleep(10)
            shares = [10 * (cpu_seconds(w) - was) for w, was in zip(watchers, before, strict=True)]
            return [
                sum(shares) / nodes,
                max(shares),
                max(megabytes(each, ("Private_Dirty:",)) for each in watchers),
                max(len(os.listdir(each / "fd")) for each in watchers),
            ]

    with cluster(nodes=32) as job:
        figures = in_turn(1, {f"{2 * n} ranks": partial(cost, job, n) for n in (1, 4, 16, 32)})
    titles = (
        ("the mean watcher", "% of a core"),
        ("the busiest watcher", "% of a core"),
        ("the largest watcher's private memory", "MiB"),
        ("a watcher's open files", "at most"),
    )
    for (title, unit), samples in zip(titles, figures, strict=True):
        yield Comparison(title, unit, samples, more_is_better=False)
