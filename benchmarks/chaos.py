#!/usr/bin/env python3
"""Kills, freezes and signals a run at seeded random moments, and starts it again each time.

It must end with the weights and metrics of an unbroken run, and leave no process or shared memory behind.
"""

import argparse
import collections
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ.get("YOKE_BUILD", Path(__file__).resolve().parents[1] / "build"))
RANKS = 3
TIMEOUT = 4
FLAGS = (
    f"--model resnet20 --data synthetic:3x8x8:10:400 --batch-per-gpu 4 --lr 0.002 --epochs 10000 --timeout {TIMEOUT}"
)
FAULTS = [signal.SIGKILL] * 3 + [signal.SIGSTOP, signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2]


def start(out: Path, *flags: str) -> subprocess.Popen[str]:
    launch = [str(BUILD / "bin/yrun"), "--yoke-local", f"-n{RANKS}", str(BUILD / "bin/trainer")]
    return subprocess.Popen(
        [*launch, *FLAGS.split(), "--out", str(out), *flags],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def processes(out: Path) -> dict[int, str]:
    """The names of the living processes of the run in `out`."""
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if str(out) in (path / "cmdline").read_text().split("\0"):
                found[int(path.name)] = (path / "comm").read_text().strip()
        except OSError:
            continue
    return found


def shared_memory() -> set[str]:
    segments = {line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]}
    return segments | set(os.listdir("/dev/shm"))


def require(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"chaos: {complaint}")


def disturb(out: Path, chance: random.Random) -> tuple[str, float]:
    """One start and one fault. Returns the fault, and the seconds from it to the end of the step."""
    fault, delay, victim = chance.choice(FAULTS), chance.uniform(0, 3), chance.randrange(RANKS + 1)
    run = start(out, "--checkpoint-every", "3")
    time.sleep(delay)
    while len(ranks := sorted(pid for pid, name in processes(out).items() if name == "trainer")) < RANKS:
        require(run.poll() is None, f"the run did not start: {run.stderr and run.poll() and run.stderr.read()}")
        time.sleep(0.01)
    os.kill(run.pid if victim == RANKS and fault != signal.SIGSTOP else ranks[victim % RANKS], fault)
    hit = time.monotonic()
    errors = run.communicate(timeout=60)[1]
    while processes(out) and time.monotonic() < hit + 15:
        time.sleep(0.01)
    require(not processes(out), f"{fault.name} left {processes(out)}")
    require(run.returncode not in (0, 2) and "damaged" not in errors, f"after {fault.name}: {errors}")
    took = time.monotonic() - hit
    require(took < (TIMEOUT + 5 if fault == signal.SIGSTOP else 10), f"{fault.name} took {took:.1f} s: {errors}")
    return fault.name, took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    memory_before = shared_memory()
    with tempfile.TemporaryDirectory() as scratch:
        broken, unbroken = Path(scratch, "broken"), Path(scratch, "unbroken")
        seconds = collections.defaultdict(list)
        for _ in range(arguments.events):
            fault, took = disturb(broken, chance)
            seconds[fault].append(took)
        saved = max((int(path.name[5:]) for path in broken.glob("checkpoints/step-*")), default=0)
        results = []
        for out in (broken, unbroken):
            run = start(out, "--steps", str(saved + 10))
            errors = run.communicate()[1]
            require(run.returncode == 0, errors)
            results.append([(out / name).read_bytes() for name in ("model.safetensors", "metrics.jsonl")])
        require(json.loads((broken / "summary.json").read_text())["resumed_from_step"] == saved, "it did not resume")
    require(results[0][0] == results[1][0], "the weights differ from an unbroken run's")
    require(results[0][1] == results[1][1], "the metrics differ from an unbroken run's")
    require(shared_memory() <= memory_before, f"shared memory is left: {shared_memory() - memory_before}")
    for fault, times in sorted(seconds.items()):
        print(f"{fault:8} {len(times):3} times; the step ended within {max(times):.1f} s")
    print(f"after {arguments.events} faults and {saved + 10} steps: the same weights and metrics as an unbroken run")


if __name__ == "__main__":
    main()
