"""A run that is started again and again, and the demands that hold wherever it runs."""

import abc
import json
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("YOKE_BUILD", ROOT / "build"))
RANKS = 3
TIMEOUT = 4
FLAGS = (
    "--model resnet20 --data synthetic:3x8x8:10:400 --batch-per-gpu 4 --lr 0.002 "
    f"--epochs 10000 --timeout {TIMEOUT}"
)
OFTEN = ["--checkpoint-every", "3"]


class ChaosError(Exception):
    """A demand was not met."""


class Run(abc.ABC):
    launcher: list[str]
    environment: dict[str, str]

    def __init__(self, folder: Path, generator: random.Random) -> None:
        folder.mkdir()
        self.folder = folder
        self.out = folder / "broken"
        self.errors = folder / "errors"
        self.generator = generator

    @abc.abstractmethod
    def inject_fault(self) -> tuple[str, float]:
        """Starts the run and injects a fault. Returns it, and the seconds until the run ended."""

    def command(self, out: Path, *flags: str) -> list[str]:
        yrun, trainer = str(BUILD / "bin/yrun"), str(BUILD / "bin/trainer")
        return [yrun, *self.launcher, trainer, *FLAGS.split(), "--out", str(out), *flags]

    def require(self, holds: object, complaint: str) -> None:
        if not holds:
            raise ChaosError(f"{complaint}\n{self.errors.read_text()}")

    def wait_until(self, condition: Callable[[], object], seconds: float, complaint: str) -> None:
        end = time.monotonic() + seconds
        while not condition():
            self.require(time.monotonic() < end, f"{complaint} in {seconds} s: {self.processes()}")
            time.sleep(0.03)

    def processes(self) -> dict[int, str]:
        """Returns the name of each live process of the run, by its pid."""
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                if bytes(self.out) in Path("/proc", pid, "cmdline").read_bytes().split(b"\0"):
                    found[int(pid)] = Path("/proc", pid, "comm").read_text().strip()
            except OSError:
                continue
        return found

    def pids(self, name: str) -> list[int]:
        return sorted(pid for pid, found in self.processes().items() if found == name)

    def kill_all(self) -> None:
        for pid in self.processes():
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                continue

    def wait_for_a_training_step(self) -> None:
        timing = self.out / "timing.jsonl"

        def size() -> int:
            return timing.stat().st_size if timing.exists() else 0

        before = size()
        self.wait_until(lambda: size() > before, 60, "the run made no training step")

    def wait_for_a_moment(self) -> list[int]:
        """Waits until a random moment of the start, and returns the ranks' pids.

        A quarter of the moments are timed from the ranks' launch, so that they fall in start-up or
        the resume. The others follow the first training step, however slow the machine is.
        """
        early, delay = self.generator.random() < 0.25, self.generator.random()
        self.wait_until(lambda: len(self.pids("trainer")) >= RANKS, 60, "the run did not start")
        if early:
            time.sleep(1.2 * delay)
        else:
            self.wait_for_a_training_step()
            time.sleep(0.3 * delay)
        ranks = self.pids("trainer")
        self.require(len(ranks) >= RANKS, "the run ended before the fault")
        return ranks[:RANKS]

    def check_ending(self, fault: str, status: int | None) -> None:
        self.require(status not in (0, 2), f"after {fault}, the status was {status}")
        self.require("damaged" not in self.errors.read_text(), f"{fault} met a damaged checkpoint")

    def compare_with_unbroken_run(self) -> int:
        """Finishes the run and repeats it with no fault. Returns its number of steps."""
        saved = max((int(path.name[5:]) for path in self.out.glob("checkpoints/step-*")), default=0)
        unbroken = self.folder / "unbroken"
        for out in (self.out, unbroken):
            with self.errors.open("w") as errors:
                done = subprocess.run(
                    self.command(out, "--steps", str(saved + 10)),
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    check=False,
                )
            self.require(done.returncode == 0, f"the {out.name} run ended with {done.returncode}")
        summary = json.loads((self.out / "summary.json").read_text())
        self.require(summary["resumed_from_step"] == saved, "the run did not resume")
        for name in ("model.safetensors", "metrics.jsonl"):
            same = (self.out / name).read_bytes() == (unbroken / name).read_bytes()
            self.require(same, f"{name} differs from an unbroken run's")
        self.wait_until(lambda: not self.processes(), 10, "the last start did not end")
        return saved + 10
