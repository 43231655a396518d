"""Signals to the ranks and the launcher of a run with no Slurm."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

from faults.run import OFTEN, RANKS, TIMEOUT, Run

SIGNALS = [signal.SIGKILL] * 3 + [
    signal.SIGSTOP,
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGUSR1,
    signal.SIGUSR2,
]


class LocalRun(Run):
    def __init__(self, folder: Path, generator: random.Random) -> None:
        super().__init__(folder, generator)
        self.launcher = ["--yoke-local", f"-n{RANKS}"]
        self.environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
        self.environment.pop("YOKE_TOPOLOGY", None)

    def inject_fault(self) -> tuple[str, float]:
        fault = self.generator.choice(SIGNALS)
        victim = self.generator.randrange(RANKS + 1)  # RANKS stands for the launcher.
        with self.errors.open("w") as errors:
            yrun = subprocess.Popen(
                self.command(self.out, *OFTEN),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
        ranks = self.wait_for_a_moment()
        if victim == RANKS and fault != signal.SIGSTOP:
            os.kill(yrun.pid, fault)
        else:
            os.kill(ranks[victim % RANKS], fault)
        hit = time.monotonic()
        self.wait_until(
            lambda: yrun.poll() is not None and not self.processes(),
            TIMEOUT + 5 if fault == signal.SIGSTOP else 10,
            f"{fault.name} did not end the run",
        )
        self.check_ending(fault.name, yrun.returncode)
        return fault.name, time.monotonic() - hit
