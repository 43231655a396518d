"""These suites measure the effect of more ranks, a slower link and more data."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from .parts import time_loader, write_photos
from .results import Comparison, in_turn
from .runs import BUILD, ROOT, Bench, Work, environment, megabytes, on_cores, output_of, trial, yrun

NETWORK = "ip link set lo up && ip link add name switch up type bridge"
# With the first before yrun and the second before a rank's program, each rank has a test host.
IN_A_NETWORK = ["unshare", "-rn", "sh", "-c", f'{NETWORK} && exec "$@"', "sh"]
HOSTS = [sys.executable, "-IS", str(ROOT / "scripts/lib/hosts.py")]


def ranks(bench: Bench) -> Iterator[Comparison]:
    """start-up, memory, connections and traffic as ranks are added, over TCP"""

    def start(count: int) -> list[float]:
        work = Work("mlp", "synthetic:1x8x8:4:4096", 4, 1 << 20, ranks=count, cores=bench.cores)
        with trial(work, UCX_TLS="tcp,self") as running:
            seconds = running.seconds_until(1, pause=0.02)
            running.seconds_until(3)
            trainers = [
                process
                for process in running.processes()
                if (process / "comm").read_text() == "trainer\n"
            ]
            own = max(megabytes(process, ("Private_Dirty:",)) for process in trainers)
            sockets = max(
                sum("socket:" in os.path.realpath(fd) for fd in each.glob("fd/*"))
                for each in trainers
            )
        return [seconds * len(bench.cores) / count, own, sockets]

    figures = in_turn(1, {f"{count} ranks": partial(start, count) for count in (2, 8, 32, 64)})
    titles = (
        ("start-up", "core-seconds a rank"),
        ("a rank's own memory", "MiB"),
        ("a rank's sockets", "at most"),
    )
    for (title, unit), samples in zip(titles, figures, strict=True):
        yield Comparison(title, unit, samples, more_is_better=False)

    def sent(count: int) -> list[float]:
        with trial(
            Work("resnet18", "synthetic:3x16x16:10:256", 2, 2, ranks=count, cores=bench.cores)
        ) as running:
            return [max(rank["bytes_per_step"] for rank in running.summary()["ranks"]) / 1e6]

    (samples,) = in_turn(1, {f"{count} ranks": partial(sent, count) for count in (4, 8, 16, 32)})
    yield Comparison(
        "sent by a rank in a training step of `resnet18`", "MB", samples, more_is_better=False
    )


def link(bench: Bench) -> Iterator[Comparison]:
    """throughput and all-reduce overlap of two test hosts on a slow link"""
    for bandwidth in ("1gbit", "250mbit"):
        yield from on_a_link(bench, bandwidth)


def on_a_link(bench: Bench, bandwidth: str) -> Iterator[Comparison]:
    work = Work("resnet18", "synthetic:3x64x64:10:1024", 32, 8, 2, cores=bench.cores, wrapper=HOSTS)

    def step(compress: str) -> list[float]:
        with trial(
            replace(work, flags=["--compress", compress]), "yoke", IN_A_NETWORK, LINK_RATE=bandwidth
        ) as running:
            summary = running.summary()
            floats = summary["parameters"] // (2 if compress == "bf16" else 1)
            throughput = running.throughput()
            exposed = summary["time"]["communication"] / summary["steps"]
        alone = [
            *IN_A_NETWORK,
            *on_cores(bench.cores),
            *yrun(2),
            *HOSTS,
            str(BUILD / "benchmarks/all_reduce_time"),
        ]
        (whole,) = json.loads(
            output_of([*alone, str(floats)], environment() | {"LINK_RATE": bandwidth})
        )
        return [throughput, 100 * (1 - exposed / whole)]

    throughputs, overlapped = in_turn(
        bench.rounds, {f"`--compress {kind}`": partial(step, kind) for kind in ("bf16", "none")}
    )
    yield Comparison(f"`resnet18`, 2 x 32, at {bandwidth}/s", "images/s", throughputs)
    yield Comparison("of its all-reduce, overlapped", "%", overlapped)


def data(bench: Bench) -> Iterator[Comparison]:
    """the data loader's time per file in a folder with ten times as many files"""

    def microseconds(folder: Path, count: int) -> list[float]:
        times = time_loader(bench, folder)
        return [
            1e6 * times["start_up_seconds"][0] / count,
            *(1e6 / throughput for throughput in times["images_per_second"]),
        ]

    with tempfile.TemporaryDirectory() as name:
        folders = {count: Path(name, str(count)) for count in (12800, 1280)}
        for count, folder in folders.items():
            write_photos(folder, count)
        figures = in_turn(
            bench.rounds, {f"{n:,} files": partial(microseconds, folders[n], n) for n in folders}
        )
    for title, samples in zip(("start-up", "first epoch", "later epochs"), figures, strict=True):
        yield Comparison(title, "µs a file", samples, more_is_better=False)
