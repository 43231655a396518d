#!/usr/bin/env python3
"""Kills, freezes and signals runs at seeded random moments, and starts them again each time.

Every start must end in bounded time. Each run must end with the weights and metrics of an
uninterrupted run, and must leave no process or shared memory behind.
"""

import argparse
import collections
import os
import random
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import shared_memory
from faults.local import LocalRun
from faults.run import ChaosError, Run
from faults.slurm import CLUSTER, SlurmRun


class Tally:
    """Collects the faults of runs that go on side by side, and prints each."""

    def __init__(self, planned: int) -> None:
        self.planned = planned
        self.seconds: dict[str, list[float]] = collections.defaultdict(list)
        self.started = time.monotonic()
        self.lock = threading.Lock()
        self.aborted = threading.Event()

    def add(self, fault: str, took: float) -> None:
        with self.lock:
            self.seconds[fault].append(took)
            done = sum(map(len, self.seconds.values()))
            elapsed = time.monotonic() - self.started
            print(f"{done}/{self.planned} at {elapsed:.0f} s: {fault}, {took:.1f} s", flush=True)


def torment(run: Run, events: int, tally: Tally) -> int:
    """Injects the faults into one run. Returns its number of steps."""
    try:
        for _ in range(events):
            if tally.aborted.is_set():
                return 0
            tally.add(*run.inject_fault())
        return run.compare_with_unbroken_run()
    except BaseException:
        tally.aborted.set()
        run.kill_all()
        raise


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--events", type=int, default=100, help="faults with no Slurm (default 100)")
    add("--slurm-events", type=int, default=0, help="faults of one more run, on a private Slurm")
    add("--runs", type=int, default=1, help="runs that share --events, side by side (default 1)")
    add("--seed", type=int, default=1)
    add("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if min(arguments.events, arguments.slurm_events) < 0 or arguments.runs < 1:
        parser.error("the numbers of faults cannot be negative, and --runs is at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if not arguments.isolated:
        wrappers = shared_memory.isolation() + (CLUSTER if arguments.slurm_events else [])
        os.execvp(wrappers[0], [*wrappers, sys.executable, *sys.argv, "--isolated"])

    plan: list[tuple[type[Run], int]] = [
        (LocalRun, len(range(i, arguments.events, arguments.runs))) for i in range(arguments.runs)
    ]
    plan.append((SlurmRun, arguments.slurm_events))
    tally = Tally(arguments.events + arguments.slurm_events)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(plan)) as pool:
        results = []
        for i, (kind, events) in enumerate(plan):
            if events > 0:
                run = kind(Path(scratch, str(i)), random.Random(f"{arguments.seed} {i}"))
                results.append(pool.submit(torment, run, events, tally))
        try:
            steps = sum(result.result() for result in results)
        except ChaosError as error:
            sys.exit(f"chaos: {error}")
        finally:
            tally.aborted.set()

    # A rank that is killed inside UCX, just after it has made a segment, leaves an id with no
    # pages. No process can prevent that.
    left = shared_memory.leftovers()
    if holding := [name for name, size in left.items() if size > 0]:
        sys.exit(f"chaos: shared memory is left: {', '.join(holding)}")
    for fault, times in sorted(tally.seconds.items()):
        print(f"{fault:22} {len(times):3} times; the job step ended within {max(times):.1f} s")
    print(f"no shared memory is left, apart from {len(left)} empty segments or files")
    print(
        f"after {tally.planned} faults and {steps} steps: "
        "the same weights and metrics as an unbroken run"
    )


if __name__ == "__main__":
    main()
