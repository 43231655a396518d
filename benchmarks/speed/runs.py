"""Starts the trainer and the PyTorch baselines, and reads the files that they write."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import with_descendants

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("YOKE_BUILD", ROOT / "build"))
PEERS = ROOT / "benchmarks/peers"


@dataclass(frozen=True)
class Bench:
    rounds: int
    data: str  # Fashion-MNIST
    cores: Sequence[int]  # the two on which CPU ranks run
    compile: bool


class Failed(Exception):
    pass


def on_cores(cores: Sequence[int]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cores))] if cores else []


def yrun(ranks: int) -> list[str]:
    return [str(BUILD / "bin/yrun"), "--yoke-local", f"-n{ranks}"]


def torchrun(ranks: int) -> list[str]:
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *local]


def environment(on_gpu: bool = False) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TRAINER_", "SLURM", "OMP_"))
    }
    loopback = dict.fromkeys(("UCX_NET_DEVICES", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return (
        kept
        | loopback
        | {"SLURM_CONF": "/dev/null", "CUDA_VISIBLE_DEVICES": first_gpu if on_gpu else ""}
    )


def output_of(command: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(
        command, env=variables or environment(), stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode != 0:
        raise Failed(f"{' '.join(command)} failed:\n{done.stderr.decode()[-2000:]}")
    return done.stdout.decode()


@dataclass(frozen=True)
class Work:
    """A workload that every side can run. Throughput is measured after `warm_up` steps."""

    model: str
    data: str
    batch: int
    steps: int
    warm_up: int = 1
    ranks: int = 2
    cores: Sequence[int] = ()
    precision: str = "fp32"
    on_gpu: bool = False
    epochs: int = 0  # if given, the run is a whole one, and is scored
    flags: Sequence[str] = ()  # for the trainer
    model_file: str = ""  # if given, the trainer's --model
    wrapper: Sequence[str] = ()  # for each of its ranks

    def command(self, side: str, out: Path) -> list[str]:
        device = "cuda" if self.on_gpu else "cpu"
        model = self.model_file if side == "yoke" and self.model_file else self.model
        common = f"--model {model} --device {device} --precision {self.precision}".split()
        common += ["--data", self.data, "--out", str(out)]
        if side in ("yoke", "library"):
            length = (
                f"--epochs {self.epochs}" if self.epochs else f"--epochs 1000 --steps {self.steps}"
            )
            trainer = [
                str(BUILD / "bin/trainer"),
                *common,
                *f"--batch-per-gpu {self.batch} {length}".split(),
            ]
            if side == "library":
                trainer.append("--kernels=library")
            return [*on_cores(self.cores), *yrun(self.ranks), *self.wrapper, *trainer, *self.flags]
        own = f"{side} --batch {self.batch} --steps {self.steps} --warm-up {self.warm_up}"
        if self.epochs:
            own += " --score"
        launch = [*torchrun(self.ranks), str(PEERS / "train.py")]
        if side.startswith("python"):
            launch = [*yrun(self.ranks), sys.executable, str(PEERS / "on_yoke.py")]
        return [*on_cores(self.cores), *launch, *own.split(), *common]


class Trial:
    """One run of one side on a workload."""

    def __init__(
        self,
        work: Work,
        side: str,
        folder: Path,
        prefix: Sequence[str],
        variables: Mapping[str, str],
    ):
        self.work, self.folder, self.log = work, folder, folder / "log"
        self.started = time.perf_counter()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *work.command(side, folder)],
                env={**environment(work.on_gpu), **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def timing(self) -> list[dict[str, Any]]:
        path = self.folder / "timing.jsonl"
        if not path.exists():
            return []
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]]

    def has_reached(self, steps: int) -> bool:
        ended = self.process.poll() is not None
        reached = any(line["step"] >= steps for line in self.timing())
        if ended and not reached:
            raise Failed(f"{self.process.args!r} failed:\n{self.log.read_text()[-3000:]}")
        return reached

    def seconds_until(self, steps: int, pause: float = 0.2) -> float:
        while not self.has_reached(steps):
            time.sleep(pause)
        return time.perf_counter() - self.started

    def throughput(self) -> float:
        """Waits for the last training step, and returns the samples per second."""
        self.seconds_until(self.work.steps)
        first, *_, last = (line for line in self.timing() if line["step"] >= self.work.warm_up)
        return float((last["samples"] - first["samples"]) / (last["seconds"] - first["seconds"]))

    def summary(self) -> Any:
        """Waits for the run to end, and returns its summary.json."""
        if self.process.wait() != 0:
            raise Failed(f"{self.process.args!r} failed:\n{self.log.read_text()[-3000:]}")
        return json.loads((self.folder / "summary.json").read_text())

    def stop(self) -> None:
        """Kills what has not ended soon after TERM, such as a rank that is still compiling."""
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            for process in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(int(process.name), signal.SIGKILL)
            self.process.wait()

    def processes(self) -> list[Path]:
        """Returns the /proc folders of the launcher and all its descendants."""
        return with_descendants(Path(f"/proc/{self.process.pid}"))


@contextmanager
def trial(
    work: Work, side: str = "yoke", prefix: Sequence[str] = (), **variables: str
) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as folder:
        running = Trial(work, side, Path(folder), prefix, variables)
        try:
            yield running
        finally:
            running.stop()


def megabytes(process: Path, kinds: Sequence[str] = ("Pss:",)) -> float:
    lines = (process / "smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(tuple(kinds))) / 1024
