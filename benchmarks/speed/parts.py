"""These suites measure the all-reduce, the data loader and the plugin, each on its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from .results import Comparison, in_turn
from .runs import BUILD, PEERS, ROOT, Bench, Failed, on_cores, output_of, torchrun, yrun


def all_reduce(bench: Bench) -> Iterator[Comparison]:
    """the all-reduce between two ranks, against Gloo"""
    targets = {256: 10, 16384: 10, 262144: 10, 11_000_000: 2}

    def microseconds(command: Sequence[str]) -> list[float]:
        printed = output_of([*on_cores(bench.cores), *command, *map(str, targets)])
        return [1e6 * seconds for seconds in json.loads(printed.splitlines()[-1])]

    sides = {
        "yoke": partial(microseconds, [*yrun(2), str(BUILD / "benchmarks/all_reduce_time")]),
        "Gloo": partial(microseconds, [*torchrun(2), str(PEERS / "all_reduce.py")]),
    }
    for (count, target), samples in zip(targets.items(), in_turn(bench.rounds, sides), strict=True):
        yield Comparison(
            f"all-reduce of {4 * count:,} bytes",
            "µs",
            samples,
            {"Gloo": target},
            more_is_better=False,
        )


def write_photos(folder: Path, count: int, width: int = 500, height: int = 375) -> None:
    """Writes JPEG files of noise with the spectrum of a photograph.

    By default they have ImageNet's usual dimensions, and its usual file size of 110 kB.
    """
    noise = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 2 / width
    for i in range(count):
        path = folder / f"class{i % 10}/{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if i >= 20:
            os.link(folder / f"class{i % 10}/{i % 20}.jpg", path)
            continue
        planes = np.fft.irfft2(np.fft.rfft2(noise.normal(size=(4, height, width))) / frequency)
        colours = (planes[0] + 0.3 * planes[1:]).transpose(1, 2, 0)
        pixels = (128 + 55 * colours / colours.std()).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(path, quality=87)


def time_loader(bench: Bench, folder: Path) -> dict[str, list[float]]:
    command = [
        *on_cores(bench.cores[:1]),
        *yrun(1),
        str(BUILD / "benchmarks/loader_time"),
        str(folder),
    ]
    return dict(json.loads(output_of(command)))


def loader(bench: Bench) -> Iterator[Comparison]:
    """the data loader on JPEG files and one core, against torchvision"""

    def ours(folder: str) -> list[float]:
        return time_loader(bench, Path(folder))["images_per_second"]

    def theirs(folder: str) -> list[float]:
        command = [*on_cores(bench.cores[:1]), sys.executable, str(PEERS / "loader.py"), folder]
        return list(json.loads(output_of(command))["images_per_second"])

    for count, width, height in ((960, 500, 375), (160, 1600, 1200)):
        with tempfile.TemporaryDirectory() as folder:
            write_photos(Path(folder), count, width, height)
            first, later = in_turn(
                bench.rounds,
                {"yoke": partial(ours, folder), "torchvision": partial(theirs, folder)},
            )
        yield Comparison(
            f"{width}x{height} JPEG, first epoch", "images/s", first, {"torchvision": 2}
        )
        yield Comparison(f"{width}x{height} JPEG, later", "images/s", later, {"torchvision": 5})


@contextmanager
def cluster(*options: str, nodes: int = 1) -> Iterator[dict[str, str]]:
    """Yields the environment of a job that holds all nodes of a private Slurm cluster."""
    job = [
        "salloc",
        f"--nodes={nodes}",
        "--quiet",
        "--exclusive",
        "--no-kill",
        "--gres=gpu:2",
        "sh",
        "-c",
        "env -0; echo; exec cat >/dev/null",
    ]
    command = [str(ROOT / "scripts/cluster"), "--nodes", str(nodes), *options, "--", *job]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        text = b""
        while not text.endswith(b"\0\n"):
            if holder.stdout is None or not (line := holder.stdout.readline()):
                raise Failed("the private Slurm did not start")
            text += line
        yield dict(entry.split("=", 1) for entry in text[:-2].decode().split("\0"))


def plugin(bench: Bench) -> Iterator[Comparison]:
    """the plugin's overhead in a job step of two tasks, with the topology read from a file"""

    def milliseconds(variables: dict[str, str], options: str) -> list[float]:
        start = time.perf_counter()
        output_of(["srun", *options.split(), "true"], variables)
        return [1000 * (time.perf_counter() - start)]

    with cluster() as enabled, cluster("--no-plugin") as plain:
        for title, ours, theirs in (
            ("acts", "--yoke", "-n2 --mpi=pmix"),
            ("does not act", "-n2", "-n2"),
        ):
            sides = {
                "with": partial(milliseconds, enabled, ours),
                "without": partial(milliseconds, plain, theirs),
            }
            (samples,) = in_turn(30 * bench.rounds, sides)
            yield Comparison(
                f"a job step where the plugin {title}", "ms", samples, more_is_better=False
            )
