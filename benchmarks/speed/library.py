"""What DataParallel costs a program, and what a second rank gains it."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial

from .results import Comparison, in_turn
from .runs import BUILD, ROOT, Bench, Failed, environment, on_cores, output_of, yrun

EPOCHS = 3


def seconds_an_epoch(command: Sequence[str]) -> list[float]:
    """After the first. It includes the checkpoints."""
    with tempfile.TemporaryDirectory() as folder:
        running = subprocess.Popen(
            [*command, str(ROOT / "LICENSE"), str(EPOCHS)],
            cwd=folder,
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        times = [time.monotonic() for line in running.stdout or [] if line.startswith(b"epoch ")]
        if running.wait() != 0:
            raise Failed(f"{' '.join(command)} failed")
    return [(times[EPOCHS - 1] - times[0]) / (EPOCHS - 1)]


def library(bench: Bench) -> Iterator[Comparison]:
    """the example's transformer with and without DataParallel, on one core and on two"""
    output_of(["cmake", "--build", str(BUILD), "--target", "one_gpu", "many_gpus"])
    plain, parallel = str(BUILD / "tests/one_gpu"), str(BUILD / "tests/many_gpus")
    one, two = on_cores(bench.cores[:1]), on_cores(bench.cores)
    sides = {
        "two ranks": [*two, *yrun(2), parallel],
        "one rank": [*one, *yrun(1), parallel],
        "without yoke, on one core": [*one, plain],
        "without yoke, on two cores": [*two, plain],
    }
    (samples,) = in_turn(bench.rounds, {side: partial(seconds_an_epoch, command) for side, command in sides.items()})
    yield Comparison("an epoch of the example's transformer", "s", samples, more_is_better=False)
